//! `--slow` and `--crowd`, as the command line, cotenant.toml and the API of `serve` give them.

use clap::Args;
use cotenant_scenarios::Resource;
use cotenant_scenarios::internal::{Fault, FaultKind, Faults, ResourceKind};

use super::duration;
use crate::support::error::Failure;

const HIGHEST_RATE: u32 = 10_000;

#[derive(Args, Clone, Default)]
pub struct FaultOptions {
    /// Delay each write to a table, or the delivery of a topic's records, as in table:orders=500ms; repeatable
    #[arg(long, value_name = "RESOURCE=DURATION")]
    pub slow: Vec<String>,
    /// Add foreign rows to a table or foreign records to a topic, as in topic:orders or table:jobs=50/s; repeatable
    #[arg(long, value_name = "RESOURCE[=N/s]")]
    pub crowd: Vec<String>,
}

impl FaultOptions {
    pub fn is_empty(&self) -> bool {
        self.slow.is_empty() && self.crowd.is_empty()
    }

    pub fn parse(&self) -> Result<Faults, Failure> {
        let faults = self.slow.iter().map(|text| slow(text)).chain(self.crowd.iter().map(|text| crowd(text)));
        faults.collect::<Result<_, _>>().map(Faults)
    }
}

fn slow(text: &str) -> Result<Fault, Failure> {
    let lacks_duration = || Failure::Usage(format!("--slow `{text}` needs a duration, as in `{text}=500ms`"));
    let (name, delay) = text.rsplit_once('=').ok_or_else(lacks_duration)?;
    Ok(Fault { target: target("--slow", name)?, kind: FaultKind::Slow(duration("--slow", delay.trim())?) })
}

fn crowd(text: &str) -> Result<Fault, Failure> {
    let (name, rate) = text.rsplit_once('=').map_or((text, None), |(name, rate)| (name, Some(rate.trim())));
    let per_second = |rate: &str| {
        let number = rate.strip_suffix("/s").and_then(|number| number.parse().ok());
        number.filter(|number| (1..=HIGHEST_RATE).contains(number)).ok_or_else(|| {
            Failure::Usage(format!("--crowd `{rate}` is not a rate from 1/s to {HIGHEST_RATE}/s, such as 50/s"))
        })
    };
    let kind = FaultKind::Crowd { per_second: rate.map(per_second).transpose()? };
    Ok(Fault { target: target("--crowd", name)?, kind })
}

fn target(flag: &str, name: &str) -> Result<Resource, Failure> {
    let resource = Resource::parse(name.trim());
    if (resource.is(ResourceKind::Table) || resource.is_topic()) && !resource.name().is_empty() {
        return Ok(resource);
    }
    Err(Failure::Usage(format!(
        "{flag} `{name}` is not a table or a topic. Write it as in table:orders or topic:orders"
    )))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn faults_are_read_and_mistakes_are_named() {
        assert_eq!(slow("topic:a.b = 0.5s").unwrap().kind, FaultKind::Slow(Duration::from_millis(500)));
        assert_eq!(crowd("table:jobs=50/s").unwrap().kind, FaultKind::Crowd { per_second: Some(50) });
        assert_eq!(crowd("table:jobs").unwrap().target, Resource::table("jobs"));
        for (fault, cause) in [
            (slow("table:jobs"), "needs a duration"),
            (slow("table:jobs=500"), "not a duration"),
            (slow("jobs=1s"), "not a table or a topic"),
            (crowd("group:g"), "not a table or a topic"),
            (crowd("table:"), "not a table or a topic"),
            (crowd("table:jobs=0/s"), "not a rate"),
            (crowd("table:jobs=50"), "not a rate"),
        ] {
            assert!(fault.unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
