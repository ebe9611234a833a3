use super::observation::Observation;
use super::patterns::Evidence;
use crate::report::{Cause, Rate};
use crate::support::host_sampler::Counters;

#[test]
fn green_runs_bound_the_rate_only_to_about_three_in_n() {
    assert!((Rate::of(0, 100).high - 0.03).abs() < 0.001);
    assert_eq!(Rate::of(1, 20).to_string(), "failed 1 of 20 runs (a rate of 1% to 24%)");
}

#[test]
fn recorded_cgroup_files_of_both_versions_are_read() {
    let read = |files: &[(&str, &str)]| {
        let directory = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(directory.path().join(name), text).unwrap());
        Counters::of(directory.path())
    };
    let second = [
        ("cpu.stat", "usage_usec 9000\nnr_periods 40\nnr_throttled 12\nthrottled_usec 830112\n"),
        ("memory.events", "low 0\nhigh 3\nmax 2\noom 1\noom_kill 1\noom_group_kill 0\n"),
        (
            "cpu.pressure",
            "some avg10=1.50 avg60=0.80 avg300=0.10 total=52000\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=7\n",
        ),
    ];
    assert_eq!(read(&second), Counters { throttled_us: 830_112, memory_events: 6, pressure_us: 52_000 });
    let first = [("cpu.stat", "nr_periods 9\nnr_throttled 4\nthrottled_time 250000000\n"), ("memory.failcnt", "17\n")];
    assert_eq!(read(&first), Counters { throttled_us: 250_000, memory_events: 17, pressure_us: 0 });
    assert_eq!(read(&[("cpu.stat", "throttled_usec soon")]), Counters::default());
}

/// The causes found in six runs of nine tests, each run starting one test later.
fn causes(observe: impl Fn(usize, &mut Observation)) -> Vec<Cause> {
    let run = |run: usize| {
        let seen = |position: usize| {
            let mut seen = Observation {
                test: format!("t{}", (position + run) % 9),
                position,
                duration_ms: 10.0,
                ..Observation::default()
            };
            observe(run, &mut seen);
            seen
        };
        (0..9).map(seen).collect()
    };
    Evidence { suite: (0..6).map(run).collect(), alone: vec![] }.explain().iter().map(|cause| cause.cause).collect()
}

#[test]
fn each_measure_counts_only_where_passes_lack_it() {
    assert_eq!(
        causes(|run, it| (it.has_failed, it.memory_events) = (it.position == run, f64::from(it.position == run))),
        [Cause::HostCeiling]
    );
    assert_eq!(causes(|run, it| (it.has_failed, it.throttled) = (it.position == run, 0.9)), []);
    assert_eq!(
        causes(|_, it| (it.has_failed, it.memory_mb) = (it.position > 6, 50.0 + 20.0 * it.position as f64)),
        [Cause::Accumulation]
    );
    assert_eq!(
        causes(|_, it| (it.has_failed, it.latency_ms) = (it.position > 6, 1.0 + 3.0 * it.position as f64)),
        [Cause::Accumulation]
    );
    assert_eq!(
        causes(|run, it| (it.has_failed, it.memory_mb) = (it.position == run, 50.0 + 20.0 * it.position as f64)),
        []
    );
}

#[test]
fn a_first_use_is_told_from_a_first_place_by_its_slowness() {
    let first_fails = |duration_ms| {
        causes(move |_, it| {
            it.statements.insert("SELECT 1".into(), it.position == 0);
            if it.position == 0 {
                (it.has_failed, it.duration_ms) = (true, duration_ms);
            }
        })
    };
    assert_eq!((first_fails(400.0), first_fails(10.0)), (vec![Cause::ColdStart], vec![Cause::Positional]));
}
