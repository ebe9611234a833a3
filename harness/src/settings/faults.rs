//! Faults on demand, as the command line, cotenant.toml and the API of `serve` give them.

use clap::Args;
use cotenant_proxy::kafka::error_code;
use cotenant_scenarios::{Fault, FaultError, FaultKind, Faults, Resource, ResourceKind};

use super::duration;
use crate::support::error::Failure;

const HIGHEST_RATE: u32 = 10_000;

type Parser = fn(&str) -> Result<Fault, Failure>;

#[derive(Args, Clone, Default)]
pub struct FaultOptions {
    /// Delay each write to a table, or the delivery of a topic's records, as in table:orders=500ms; repeatable
    #[arg(long, value_name = "RESOURCE=DURATION")]
    pub slow: Vec<String>,
    /// Add foreign rows to a table or foreign records to a topic, as in topic:orders or table:jobs=50/s; repeatable
    #[arg(long, value_name = "RESOURCE[=N/s]")]
    pub crowd: Vec<String>,
    /// Fail the first request, or the Nth, or `all`, as in table:orders=40001 or topic:orders=NOT_ENOUGH_REPLICAS@2; repeatable
    #[arg(long, value_name = "RESOURCE=ERROR[@N]")]
    pub fail: Vec<String>,
    /// Deliver each record of a topic twice, or run each write to a table twice; repeatable
    #[arg(long, value_name = "RESOURCE[@N]")]
    pub duplicate: Vec<String>,
    /// Drop the connection once the server has committed the first request, or the Nth, and before it answers; repeatable
    #[arg(long, value_name = "RESOURCE[=before][@N]")]
    pub cut: Vec<String>,
}

impl FaultOptions {
    pub fn is_empty(&self) -> bool {
        self.by_kind().iter().all(|(texts, _)| texts.is_empty())
    }

    pub fn parse(&self) -> Result<Faults, Failure> {
        let faults = self.by_kind().into_iter().flat_map(|(texts, parse)| texts.iter().map(move |text| parse(text)));
        faults.collect::<Result<_, _>>().map(Faults)
    }

    fn by_kind(&self) -> [(&[String], Parser); 5] {
        [(&self.slow, slow), (&self.crowd, crowd), (&self.fail, fail), (&self.duplicate, duplicate), (&self.cut, cut)]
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

fn fail(text: &str) -> Result<Fault, Failure> {
    let (text, nth) = numbered("--fail", text, Some(1))?;
    let lacks_error = || Failure::Usage(format!("--fail `{text}` needs an error, as in table:orders=40001"));
    let (name, error) = text.rsplit_once('=').map(|(name, error)| (name, error.trim())).ok_or_else(lacks_error)?;
    let target = target_or_group("--fail", name)?;
    // The first three classes are successes and warnings.
    let is_sqlstate =
        error.bytes().all(|byte| byte.is_ascii_alphanumeric()) && !matches!(error.get(..2), Some("00" | "01" | "02"));
    let (parsed, expected) = match target.is(ResourceKind::Table) {
        true => (
            error.to_uppercase().as_bytes().try_into().ok().filter(|_| is_sqlstate).map(FaultError::SqlState),
            "the SQLSTATE of an error, such as 40001",
        ),
        false => (error_code(error).map(FaultError::Kafka), "one of Kafka's errors, such as NOT_ENOUGH_REPLICAS or 19"),
    };
    let error = parsed.ok_or_else(|| Failure::Usage(format!("--fail `{error}` is not {expected}")))?;
    Ok(Fault { target, kind: FaultKind::Fail { error, nth } })
}

fn duplicate(text: &str) -> Result<Fault, Failure> {
    let (name, nth) = numbered("--duplicate", text, None)?;
    Ok(Fault { target: target("--duplicate", name)?, kind: FaultKind::Duplicate { nth } })
}

fn cut(text: &str) -> Result<Fault, Failure> {
    let (text, nth) = numbered("--cut", text, Some(1))?;
    let (name, is_applied) = match text.rsplit_once('=').map(|(name, when)| (name, when.trim())) {
        None => (text, true),
        Some((name, when @ ("before" | "after"))) => (name, when == "after"),
        Some((_, when)) => return Err(Failure::Usage(format!("--cut `{when}` is neither `before` nor `after`"))),
    };
    Ok(Fault { target: target_or_group("--cut", name)?, kind: FaultKind::Cut { is_applied, nth } })
}

/// Splits `@N` or `@all` off the end. `None` stands for all.
fn numbered<'a>(flag: &str, text: &'a str, default: Option<u32>) -> Result<(&'a str, Option<u32>), Failure> {
    match text.rsplit_once('@').map(|(rest, nth)| (rest, nth.trim())) {
        None => Ok((text, default)),
        Some((rest, "all")) => Ok((rest, None)),
        Some((rest, nth)) if let Ok(nth @ 1..) = nth.parse() => Ok((rest, Some(nth))),
        Some((_, nth)) => {
            Err(Failure::Usage(format!("{flag} `@{nth}` is neither a request's number, from 1, nor `@all`")))
        }
    }
}

/// A group stands for its commits.
fn target_or_group(flag: &str, name: &str) -> Result<Resource, Failure> {
    let group = Some(Resource::parse(name.trim())).filter(|it| it.is(ResourceKind::Group) && !it.name().is_empty());
    group.map_or_else(|| target(flag, name), Ok)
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
        let failure = |error, nth| FaultKind::Fail { error, nth };
        assert_eq!(fail("table:a=40p01").unwrap().kind, failure(FaultError::SqlState(*b"40P01"), Some(1)));
        assert_eq!(fail("topic:a=NOT_ENOUGH_REPLICAS@2").unwrap().kind, failure(FaultError::Kafka(19), Some(2)));
        assert_eq!(fail("group:g=27@all").unwrap().kind, failure(FaultError::Kafka(27), None));
        assert_eq!(cut("table:a=before@3").unwrap().kind, FaultKind::Cut { is_applied: false, nth: Some(3) });
        for (fault, cause) in [
            (fail("table:a"), "needs an error"),
            (fail("table:a=00000"), "not the SQLSTATE"),
            (fail("table:a=4'; x"), "not the SQLSTATE"),
            (fail("topic:a=40001"), "not one of Kafka's"),
            (cut("table:a@0"), "from 1"),
            (cut("table:a=soon"), "neither"),
            (duplicate("group:g"), "not a table or a topic"),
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
