//! Flags, config and environment, merged and checked. Nothing here connects to anything.

pub mod env_file;
pub mod faults;
pub mod file;
pub mod network;
pub mod options;
mod passwords;
pub mod scope;
pub mod shard;
mod sources;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cotenant_scenarios::{FindingId, Rules, ScenarioId, ServerKind};

use crate::address::{self, KafkaAddress, KafkaSecurity, Listens, PostgresAddress};
use crate::support::environment::Environment;
use crate::support::error::Failure;
use crate::support::files;
use file::{Config, SeverityOverride};
use network::NetworkOptions;
pub use options::Neighbours;
use options::Options;
use scope::Scope;
use shard::Shard;
pub use sources::Source;
use sources::Sources;

pub const EPHEMERAL: &str = "ephemeral";
pub const DEFAULT_OUT: &str = "cotenant.out";
/// Holds the token of `serve`'s API.
pub const TOKEN_VARIABLE: &str = "COTENANT_TOKEN";
const DEFAULT_BACKLOG: usize = 250_000;
const LARGEST_BACKLOG: usize = 5_000_000;

#[derive(Clone)]
pub struct Settings {
    pub command: Vec<String>,
    pub postgres: Vec<Source<PostgresAddress>>,
    pub kafka: Vec<Source<KafkaAddress>>,
    pub has_guessed_postgres: bool,
    pub kafka_security: KafkaSecurity,
    pub network: NetworkOptions,
    pub listens: Listens,
    /// The proxies outlast their passes, as under `serve`.
    pub is_standing: bool,
    pub scenarios: Vec<ScenarioId>,
    /// The scenarios' names, as the user gave them.
    pub named_scenarios: Vec<String>,
    pub neighbours: Neighbours,
    pub is_strict: bool,
    pub allows_remote: bool,
    pub in_place: bool,
    pub delay: Option<Duration>,
    pub seed: u64,
    pub out: PathBuf,
    pub junit: Option<String>,
    pub env_file: Option<PathBuf>,
    pub setup: Option<String>,
    pub reset: Option<String>,
    pub timeout: Option<Duration>,
    pub rules: Arc<Rules>,
    pub shows_values: bool,
    pub severities: BTreeMap<FindingId, SeverityOverride>,
    pub accepted: PathBuf,
    /// The command accepts all that it finds.
    pub accepts_all: bool,
    pub shard: Option<Shard>,
    /// Only `check` has one.
    pub scope: Scope,
    /// Whether `out` outlives the command, as a replay needs it to.
    pub can_replay: bool,
    /// cotenant's own environment, with the env file's variables added.
    pub environment: Environment,
}

impl Settings {
    pub fn load(options: Options, command: Vec<String>) -> Result<Self, Failure> {
        let mut settings = Self::unchecked(options, command)?;
        settings.check().map(|()| settings)
    }

    /// For a command that may turn out to need no server.
    pub fn unchecked(options: Options, command: Vec<String>) -> Result<Self, Failure> {
        let config = Config::load(options.config.as_deref())?;
        Self::combine(options, config, command, Environment::current())
    }

    pub fn merge(
        options: Options,
        config: Config,
        command: Vec<String>,
        environment: Environment,
    ) -> Result<Self, Failure> {
        let mut settings = Self::combine(options, config, command, environment)?;
        settings.check().map(|()| settings)
    }

    pub fn check(&mut self) -> Result<(), Failure> {
        // The servers belong to `cotenant serve`, which does these checks itself.
        if self.network.attach.is_some() {
            return Ok(());
        }
        // A server that the suite starts itself is not known yet.
        let captures = self.network.capture;
        self.fit_scenarios_to(captures || !self.postgres.is_empty(), captures || !self.kafka.is_empty())?;
        self.listens = Listens::parse(&self.network.listen, self.postgres.len(), self.kafka.len())
            .map_err(Failure::usage("--listen"))?;
        self.permits(&self.scenarios, self.rules.writes_through)
    }

    fn combine(
        options: Options,
        config: Config,
        command: Vec<String>,
        mut environment: Environment,
    ) -> Result<Self, Failure> {
        let either = |flags: Vec<String>, configured| if flags.is_empty() { configured } else { flags };
        let (network, accepted) = (options.network.or(config.network()), config.accepted());
        if network.tls_cert.is_some() != network.tls_key.is_some() {
            return Err(Failure::Usage("--tls-cert and --tls-key go together".into()));
        }
        let env_file = options.env_file.or(config.env_file);
        if let Some(path) = &env_file {
            env_file::add_to(&mut environment, path)?;
        }
        let junit = options.junit.or(config.junit);
        if let Some(pattern) = &junit {
            glob::Pattern::new(pattern).map_err(Failure::usage(format!("--junit `{pattern}`")))?;
        }
        let backlog = options.backlog.or(config.backlog).unwrap_or(DEFAULT_BACKLOG);
        if !(1..=LARGEST_BACKLOG).contains(&backlog) {
            return Err(Failure::Usage(format!("a backlog has from 1 to {LARGEST_BACKLOG} records")));
        }
        let named = either(options.scenario, config.scenario);
        let (postgres, kafka) = (either(options.postgres, config.postgres), either(options.kafka, config.kafka));
        let allows_remote = options.allow_remote || config.allow_remote;
        let Sources { postgres, kafka, has_guessed_postgres } =
            Sources::of([&postgres, &kafka], &environment, network.capture, allows_remote)?;
        let properties = network.kafka_config.as_deref().map(files::read_text).transpose()?;
        let origin = network.kafka_config.as_deref().unwrap_or(Path::new("KAFKA_SECURITY_PROTOCOL")).display();
        let kafka_security =
            KafkaSecurity::of(&properties.unwrap_or_default(), &environment).map_err(Failure::usage(origin))?;
        Ok(Self {
            command,
            kafka_security,
            network,
            listens: Listens::default(),
            is_standing: false,
            postgres,
            has_guessed_postgres,
            kafka,
            scenarios: scenarios(&named)?,
            named_scenarios: named,
            neighbours: options.neighbours.or(config.neighbours).unwrap_or_default(),
            is_strict: options.strict || config.strict,
            allows_remote,
            in_place: options.in_place || config.in_place,
            delay: options.delay.or(config.delay).map(|text| duration("delay", &text)).transpose()?,
            // Short enough to type, and exact in any JSON reader.
            seed: options.seed.or(config.seed).unwrap_or_else(|| rand::random_range(1..1_000_000)),
            out: options.out.or(config.out).unwrap_or_else(|| DEFAULT_OUT.into()),
            junit,
            env_file,
            setup: options.setup.or(config.setup),
            reset: options.reset.or(config.reset),
            timeout: options.timeout.or(config.timeout).map(|text| duration("timeout", &text)).transpose()?,
            rules: Arc::new(Rules {
                backlog,
                claims: config.claim,
                tables: config.table,
                topics: config.topic,
                writes_through: options.write_through || config.write_through,
            }),
            shows_values: options.show_values || config.show_values,
            severities: config.severity,
            accepted,
            accepts_all: false,
            shard: None,
            scope: Scope::default(),
            can_replay: true,
            environment,
        })
    }

    /// `shuffle` must know whether a test waited between two inserts.
    pub fn follows_sleeps(&self) -> bool {
        self.has_timing() || self.shuffle().is_some()
    }

    /// That scenario, if it is among those to run.
    pub fn shuffle(&self) -> Option<ScenarioId> {
        self.scenarios.iter().copied().find(|scenario| scenario.finds == FindingId::UNORDERED)
    }

    pub fn has_timing(&self) -> bool {
        self.scenarios.iter().any(|scenario| scenario.is_timing())
    }

    /// Whether what the scenario finds is only a warning. A scenario that joins `all` starts as one, so that an upgrade
    /// turns no job red.
    pub fn only_warns(&self, scenario: ScenarioId) -> bool {
        let is_named =
            self.named_scenarios.iter().flat_map(|list| list.split(',')).any(|it| it.trim() == scenario.name);
        !self.is_strict && !is_named && !scenario.fails_under_all
    }

    pub fn adds_rows(&self) -> bool {
        self.scenarios.iter().any(|scenario| scenario.adds_rows.is_some())
    }

    pub fn real_postgres(&self) -> impl Iterator<Item = &PostgresAddress> {
        self.postgres.iter().filter_map(Source::real)
    }

    /// What `cotenant replay ID` needs after it to find this run's report.
    pub fn replay_options(&self) -> Option<String> {
        self.can_replay.then(|| replay_options(&self.out))
    }

    /// Drops the scenarios that have no server. It is an error if that leaves none of those named.
    pub fn fit_scenarios_to(&mut self, has_postgres: bool, has_kafka: bool) -> Result<(), Failure> {
        if !has_postgres && !has_kafka {
            let mut message = String::from(
                "no server to stand in front of. Set DATABASE_URL or KAFKA_BROKERS, name one with --postgres or --kafka, \
                 or use --postgres ephemeral. If the suite starts its own, use --capture",
            );
            let hints = address::discover::hints(&self.environment);
            if !hints.is_empty() {
                message +=
                    &format!(".\nIf one of these is the tests' server, pass its flag:\n  {}", hints.join("\n  "));
            }
            return Err(Failure::Usage(message));
        }
        for (kind, flag, is_there) in
            [(ServerKind::Postgres, "--postgres", has_postgres), (ServerKind::Kafka, "--kafka", has_kafka)]
        {
            let dropped: Vec<_> =
                self.scenarios.extract_if(.., |scenario| !is_there && scenario.needs == Some(kind)).collect();
            let is_named =
                |scenario: &&ScenarioId| self.named_scenarios.iter().any(|list| list.contains(scenario.name));
            if self.scenarios.is_empty()
                && let Some(scenario) = dropped.iter().find(is_named)
            {
                return Err(Failure::Usage(format!("scenario `{scenario}` needs a server; name one with {flag}")));
            }
        }
        if self.rules.writes_through && !has_kafka {
            return Err(Failure::Usage("--write-through is for `flood`, which needs --kafka".into()));
        }
        Ok(())
    }

    /// Whether the servers may be written to as these scenarios would.
    pub fn permits(&self, scenarios: &[ScenarioId], writes_through: bool) -> Result<(), Failure> {
        let mut written: Vec<_> = vec![];
        // Foreign records count too, because cotenant deletes the rows that the application derives from them.
        if scenarios.iter().any(|scenario| scenario.adds_data() || scenario.finds == FindingId::LOST_UPDATE) {
            written.extend(self.real_postgres().map(|address| &address.endpoint));
        }
        if scenarios.iter().any(|scenario| scenario.creates_topics || (writes_through && scenario.may_write_through()))
        {
            written.extend(self.kafka.iter().filter_map(Source::real).flat_map(|address| &address.brokers));
        }
        if let Some(server) =
            written.into_iter().find(|server| !self.allows_remote && !address::is_this_machine(server))
        {
            return Err(Failure::Usage(format!(
                "{server} is not on this machine, and the neighbour would write to it. If it is a test server, pass --allow-remote"
            )));
        }
        Ok(())
    }
}

pub fn replay_options(out: &Path) -> String {
    let out = out.to_string_lossy();
    if out == DEFAULT_OUT { String::new() } else { format!(" --out {}", shlex::try_quote(&out).unwrap_or_default()) }
}

pub fn scenarios(given: &[String]) -> Result<Vec<ScenarioId>, Failure> {
    let names: Vec<_> = given.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
    let mut chosen = vec![];
    for name in &names {
        match (*name, ScenarioId::named(name)) {
            (_, Some(scenario)) => chosen.push(scenario),
            ("all", _) => chosen.extend(ScenarioId::all()),
            ("none", _) if names.len() == 1 => {}
            ("none", _) => return Err(Failure::Usage("scenario `none` cannot be combined with others".into())),
            _ => {
                let known: Vec<_> = ScenarioId::all().map(|scenario| scenario.name).chain(["all", "none"]).collect();
                return Err(Failure::Usage(file::unknown("scenario", name, &known)));
            }
        }
    }
    Ok(ScenarioId::all().filter(|it| if names.is_empty() { it.is_default } else { chosen.contains(it) }).collect())
}

pub fn duration(setting: &str, text: &str) -> Result<Duration, Failure> {
    const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);
    let parsed = humantime::parse_duration(text).ok().filter(|duration| !duration.is_zero() && *duration <= LONGEST);
    parsed.ok_or_else(|| {
        Failure::Usage(format!(
            "{setting} `{text}` is not a duration between 1ms and a week, such as 500ms, 0.5s or 2m"
        ))
    })
}

#[cfg(test)]
mod tests;
