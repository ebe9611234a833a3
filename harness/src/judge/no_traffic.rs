//! Guesses why a suite's traffic bypassed the proxy.

use std::fs;
use std::path::Path;

use cotenant_proxy::Endpoint;

use crate::address::{self, Route};
use crate::servers::Routing;
use crate::trial::lab::Lab;

const MOST_FILES: usize = 5000;
const LARGEST_FILE: u64 = 256 << 10;
const MANIFESTS: [&str; 11] = [
    "package.json",
    "go.mod",
    "pom.xml",
    "build.gradle",
    "build.gradle.kts",
    "pyproject.toml",
    "requirements.txt",
    "requirements-dev.txt",
    "Cargo.toml",
    "Gemfile",
    "Makefile",
];
const PROSE: [&str; 4] = ["md", "rst", "txt", "log"];

const DOTENV: &str =
    "If it loads a .env file over its environment, have the environment win, and pass --env-file; or use --capture.";
const HARD_CODED: &str = "If its address is in code, a config file or an argument, use --capture on Linux. Elsewhere, move the server and give the proxy its port with --listen.";
const CONTAINERS: &str = "If it starts a server of its own, as Testcontainers does, use --capture on Linux. Elsewhere, have it use those variables when they are set, and use --postgres ephemeral or --kafka ephemeral.";
const COMPOSE: &str = "If it runs in a compose file that it starts, add `cotenant serve` to that file, point the services at it, and use --attach.";

/// Advice for the user: the remedies for which there is evidence, or all of them if there is none.
pub fn remedies(lab: &Lab<'_>, output: &str) -> Vec<String> {
    let settings = &lab.context.settings;
    let routes = lab.proxies.topology.routes(Routing::ThroughProxy, None);
    let command = settings.command.join(" ");
    let manifests = MANIFESTS.iter().filter_map(|name| Some((*name, fs::read_to_string(name).ok()?)));
    let texts: Vec<_> =
        [("the command", command.clone()), ("its output", output.into())].into_iter().chain(manifests).collect();
    let mentions = |words: &[&str]| {
        let has_word = |text: &str| words.iter().any(|word| text.to_lowercase().contains(word));
        texts.iter().find(|(_, text)| has_word(text)).map(|(place, _)| format!("{place} mentions {}", words[0]))
    };
    let (dotenv, source) = if settings.network.capture { (None, None) } else { search(&routes, &settings.out) };
    let in_command = (names_a_server(&command, &routes) && !settings.network.capture).then(|| "the command".into());
    let named = |place: Option<String>| place.map(|place| format!("{place} names the server"));
    let signs = [
        (named(dotenv), DOTENV),
        (named(in_command.or(source)), HARD_CODED),
        (mentions(&["testcontainers"]), CONTAINERS),
        (mentions(&["docker compose", "docker-compose"]), COMPOSE),
    ];
    let likely: Vec<_> =
        signs.iter().filter_map(|(sign, remedy)| Some(format!("Likely, since {}. {remedy}", sign.as_ref()?))).collect();
    if likely.is_empty() { signs.map(|(_, remedy)| remedy.into()).into() } else { likely }
}

/// The first place that names a server in a dotenv file, and in any other.
fn search(routes: &[Route], out: &Path) -> (Option<String>, Option<String>) {
    let place_in = |path: &Path| {
        let text = fs::metadata(path)
            .is_ok_and(|file| file.is_file() && file.len() <= LARGEST_FILE)
            .then(|| fs::read_to_string(path).ok())??;
        let line = text.lines().position(|line| names_a_server(line, routes))?;
        Some(format!("{}:{}", path.strip_prefix(".").unwrap_or(path).display(), line + 1))
    };
    let is_dotenv = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(".env"));
    let mut dotenvs: Vec<_> = fs::read_dir(".")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| is_dotenv(path))
        .collect();
    dotenvs.sort();
    let is_source = |path: &Path| {
        !path.components().any(|part| Some(part.as_os_str()) == out.file_name())
            && !PROSE.iter().any(|end| path.extension().is_some_and(|own| own == *end))
    };
    let mut files = ignore::WalkBuilder::new(".").sort_by_file_name(Ord::cmp).build().flatten().take(MOST_FILES);
    (
        dotenvs.iter().find_map(|path| place_in(path)),
        files.find_map(|file| if is_source(file.path()) { place_in(file.path()) } else { None }),
    )
}

fn names_a_server(text: &str, routes: &[Route]) -> bool {
    routes.iter().any(|route| match &route.from {
        Endpoint::Tcp { host, port } if text.contains(&port.to_string()) => {
            let is_local = address::is_loopback(&route.from);
            text.contains(host)
                || text.to_lowercase().contains("port")
                || (is_local && ["localhost", "127.0.0.1"].iter().any(|name| text.contains(name)))
        }
        Endpoint::Tcp { .. } => false,
        Endpoint::Unix(path) => {
            path.parent().is_some_and(|directory| text.contains(&format!("host={}", directory.display())))
        }
    })
}
