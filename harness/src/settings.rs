//! Flags, config and environment, merged and checked. Nothing here connects to anything.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cotenant_scenarios::{Rules, Scenario};

use crate::address::{self, PostgresAddress};
use crate::cli::Options;
use crate::config::{self, Config};
use crate::environment::Environment;
use crate::exit::Failure;

pub const EPHEMERAL: &str = "ephemeral";
pub const DEFAULT_OUT: &str = "cotenant.out";

pub struct Settings {
    pub command: Vec<String>,
    pub postgres: Vec<PostgresSource>,
    pub scenarios: Vec<Scenario>,
    pub seed: u64,
    pub out: PathBuf,
    pub junit: Option<String>,
    pub env_file: Option<PathBuf>,
    pub reset: Option<String>,
    pub timeout: Option<Duration>,
    pub rules: Arc<Rules>,
    /// Whether `out` outlives the command, as a replay needs it to.
    pub can_replay: bool,
    /// cotenant's own, with the env file's variables added.
    pub environment: Environment,
}

pub enum PostgresSource {
    Real(PostgresAddress),
    /// It takes over the name, login and database of the server that the environment names.
    Ephemeral {
        replaces: Option<PostgresAddress>,
    },
}

impl Settings {
    pub fn load(options: Options, command: Vec<String>) -> Result<Self, Failure> {
        let config = Config::load(options.config.as_deref())?;
        Self::merge(options, config, command, Environment::current())
    }

    pub fn merge(
        options: Options,
        config: Config,
        command: Vec<String>,
        mut environment: Environment,
    ) -> Result<Self, Failure> {
        let either = |flags: Vec<String>, configured| if flags.is_empty() { configured } else { flags };
        let env_file = options.env_file.or(config.env_file);
        if let Some(path) = &env_file {
            environment.add_file(path)?;
        }
        let junit = options.junit.or(config.junit);
        if let Some(pattern) = &junit {
            glob::Pattern::new(pattern).map_err(Failure::usage(format!("--junit `{pattern}`")))?;
        }
        let settings = Self {
            command,
            postgres: postgres_sources(&either(options.postgres, config.postgres), &environment)?,
            scenarios: scenarios(&either(options.scenario, config.scenario))?,
            // Short enough to type, and exact in any JSON reader.
            seed: options.seed.or(config.seed).unwrap_or_else(|| rand::random_range(1..1_000_000)),
            out: options.out.or(config.out).unwrap_or_else(|| DEFAULT_OUT.into()),
            junit,
            env_file,
            reset: options.reset.or(config.reset),
            timeout: options.timeout.or(config.timeout).map(|text| duration("timeout", &text)).transpose()?,
            rules: Arc::new(Rules { claims: config.claim, tables: config.table }),
            can_replay: true,
            environment,
        };
        settings.check_servers(options.allow_remote || config.allow_remote)?;
        Ok(settings)
    }

    pub fn real_postgres(&self) -> impl Iterator<Item = &PostgresAddress> {
        self.postgres
            .iter()
            .filter_map(|source| if let PostgresSource::Real(address) = source { Some(address) } else { None })
    }

    /// What `cotenant replay ID` needs after it to find this run's report.
    pub fn replay_options(&self) -> Option<String> {
        let out = self.out.to_string_lossy();
        self.can_replay.then(|| {
            if out == DEFAULT_OUT {
                String::new()
            } else {
                format!(" --out {}", shlex::try_quote(&out).unwrap_or_default())
            }
        })
    }

    fn check_servers(&self, allow_remote: bool) -> Result<(), Failure> {
        if self.postgres.is_empty() {
            return Err(Failure::Usage(
                "no server to stand in front of. Set DATABASE_URL, or pass --postgres URL or --postgres ephemeral"
                    .into(),
            ));
        }
        for address in self.real_postgres() {
            let server = &address.endpoint;
            if self.scenarios.contains(&Scenario::Writer) && !allow_remote && !address::is_this_machine(server) {
                return Err(Failure::Usage(format!(
                    "{server} is not on this machine, and `writer` would commit rows to it. If it is a test server, pass --allow-remote"
                )));
            }
            if address.needs_tls {
                return Err(Failure::Usage(format!(
                    "the sslmode for {server} requires TLS, which cotenant does not speak. If the server takes plain connections, use sslmode=disable"
                )));
            }
        }
        Ok(())
    }
}

fn postgres_sources(given: &[String], environment: &Environment) -> Result<Vec<PostgresSource>, Failure> {
    if given.is_empty() {
        return Ok(PostgresAddress::discover(environment)
            .map_err(Failure::Usage)?
            .into_iter()
            .map(PostgresSource::Real)
            .collect());
    }
    let source = |(at, text): (usize, &String)| match text.trim() {
        EPHEMERAL if at == 0 => Ok(PostgresSource::Ephemeral {
            replaces: PostgresAddress::discover(environment).ok().into_iter().flatten().next(),
        }),
        EPHEMERAL => Err(Failure::Usage("--postgres ephemeral must come first, and only once".into())),
        text => {
            PostgresAddress::parse(text, environment).map(PostgresSource::Real).map_err(Failure::usage("--postgres"))
        }
    };
    given.iter().enumerate().map(source).collect()
}

fn scenarios(given: &[String]) -> Result<Vec<Scenario>, Failure> {
    let names: Vec<_> = given.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
    let mut chosen = vec![];
    for name in &names {
        match (*name, Scenario::ALL.iter().find(|scenario| scenario.name() == *name)) {
            (_, Some(scenario)) => chosen.push(*scenario),
            ("all", _) => chosen.extend(Scenario::ALL),
            ("none", _) if names.len() == 1 => {}
            ("none", _) => return Err(Failure::Usage("scenario `none` cannot be combined with others".into())),
            _ => {
                let known: Vec<_> =
                    Scenario::ALL.iter().map(|scenario| scenario.name()).chain(["all", "none"]).collect();
                return Err(Failure::Usage(config::unknown("scenario", name, &known)));
            }
        }
    }
    chosen.sort();
    chosen.dedup();
    Ok(if names.is_empty() { Scenario::DEFAULT.into() } else { chosen })
}

fn duration(setting: &str, text: &str) -> Result<Duration, Failure> {
    const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);
    let parsed = humantime::parse_duration(text).ok().filter(|duration| !duration.is_zero() && *duration <= LONGEST);
    parsed.ok_or_else(|| {
        Failure::Usage(format!(
            "{setting} `{text}` is not a duration between 1ms and a week, such as 500ms, 0.5s or 2m"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(postgres: &str, scenario: &str, allow_remote: bool) -> Result<Settings, Failure> {
        let options = Options {
            postgres: vec![postgres.into()],
            scenario: vec![scenario.into()],
            allow_remote,
            ..Options::default()
        };
        Settings::merge(options, Config::default(), vec![], Environment::default())
    }

    #[test]
    fn writer_refuses_a_remote_server_unless_allowed() {
        for remote in [
            "postgres://u@db.example.com/x",
            "postgres://u@203.0.113.9/x",
            "host=localhost hostaddr=203.0.113.9 user=u",
            "postgres://u@localhost/x?host=db.example.com",
        ] {
            assert!(
                matches!(merge(remote, "writer", false), Err(Failure::Usage(message)) if message.contains("--allow-remote")),
                "{remote}"
            );
            assert!(merge(remote, "writer", true).is_ok());
            assert!(merge(remote, "none", false).is_ok());
        }
        for local in [
            "postgres://u@localhost/x",
            "postgres://u@127.0.0.2/x",
            "postgres://u@[::1]/x",
            "postgres://u@/x?host=/tmp",
        ] {
            assert!(merge(local, "writer", false).is_ok(), "{local}");
        }
    }

    #[test]
    fn a_misspelt_scenario_gets_the_nearest_name() {
        assert_eq!(
            scenarios(&["writter".into()]).unwrap_err().to_string(),
            "unknown scenario `writter`; did you mean `writer`?"
        );
    }

    #[test]
    fn durations_are_read_as_people_write_them() {
        for text in ["500ms", "0.5s", "500 ms"] {
            assert_eq!(duration("timeout", text).unwrap(), Duration::from_millis(500));
        }
        assert!(duration("timeout", "5").is_err());
    }
}
