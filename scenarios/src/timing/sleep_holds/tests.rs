use super::*;

const WRITE: Request = Request { shape: 1, is_read: false, values: 0 };
const READ: Request = Request { shape: 2, is_read: true, values: 0 };
const LOOK: Request = Request { shape: 3, is_read: true, values: 0 };

/// A test with a sleep at each of `stacks`. `WRITE` and `READ` came just before the first.
struct Run {
    holds: SleepHolds,
    now: Instant,
}

fn site(stack: &str) -> SleepSite {
    SleepSite { stack: stack.into(), wrappers: 0, ms: 200.0 }
}

impl Run {
    fn new(stacks: &[&str], plan: SleepPlan) -> Self {
        let rehearsed = |(at, stack): (usize, &&str)| RehearsedSleep {
            site: site(stack),
            nth: 1,
            shapes: [(1, 1), (2, 1)].into_iter().filter(|_| at == 0).collect(),
        };
        let sleeps: Vec<_> = stacks.iter().enumerate().map(rehearsed).collect();
        Self { holds: SleepHolds::new(&sleeps, plan, None, None), now: Instant::now() }
    }

    fn send(&mut self, request: Request) -> Option<u64> {
        self.holds.request(request, &Resource::table("t"), self.now)
    }

    fn run(&mut self, ms: u64, is_running: bool) {
        for _ in 0..ms {
            self.now += Duration::from_millis(1);
            self.holds.tick(self.now, Activity { is_running, cpu: Duration::ZERO });
        }
    }

    fn sleep(&mut self, stack: &str) {
        let id = self.holds.events_read as u64;
        self.holds.note(&SleepEvent { id, at: self.now, site: Some(site(stack)), is_own: true });
        self.run(200, false);
        self.holds.note(&SleepEvent { id, at: self.now, site: None, is_own: true });
    }

    fn holds(&self, ticket: Option<u64>) -> bool {
        ticket.is_some_and(|ticket| self.holds.is_held(ticket, self.now))
    }
}

#[test]
fn an_awaited_request_is_released_and_the_workers_stays_held_until_the_test_idles() {
    let mut run = Run::new(&["a"], SleepPlan::default());
    let (write, read) = (run.send(WRITE), run.send(READ));
    run.run(30, false);
    assert!(run.holds(write) && !run.holds(read) && run.holds.has_guessed);
    run.sleep("a");
    assert_eq!(run.send(LOOK), None);
    run.run(99, false);
    assert!(run.holds(write));
    run.run(1, false);
    assert!(!run.holds(write));
}

#[test]
fn a_test_that_waits_for_a_core_is_not_idle() {
    let mut run = Run::new(&["a"], SleepPlan::default());
    let write = run.send(WRITE);
    run.run(300, true);
    run.sleep("a");
    run.run(700, true);
    assert!(run.holds(write));
    run.run(101, true);
    assert!(!run.holds(write));
}

#[test]
fn a_hold_lasts_through_rehearsed_sleeps_and_ends_at_any_other() {
    for extra in ["b", "new"] {
        let mut run = Run::new(&["a", "b"], SleepPlan::default());
        let write = run.send(WRITE);
        run.sleep("a");
        run.sleep("b");
        assert!(run.holds(write) && run.holds.episodes[0].slept == Duration::from_millis(400));
        run.sleep(extra);
        assert!(!run.holds(write));
    }
}

#[test]
fn a_read_that_repeats_ends_the_hold_late_if_the_plan_says_so() {
    let mut run = Run::new(&["a"], SleepPlan { releases_late: true, ..SleepPlan::default() });
    let write = run.send(WRITE);
    run.sleep("a");
    assert_eq!([run.send(LOOK), run.send(LOOK), run.send(LOOK)], [None; 3]);
    run.run(500, true);
    assert!(run.holds(write));
    run.run(1, true);
    assert!(!run.holds(write));
}

#[test]
fn a_sleep_that_never_reports_its_end_does_not_hold_for_ever() {
    let mut run = Run::new(&["a"], SleepPlan::default());
    run.holds.note(&SleepEvent { id: 0, at: run.now, site: Some(site("a")), is_own: false });
    let look = run.send(LOOK);
    run.run(1000, false);
    assert!(run.holds(look));
    run.run(1, false);
    assert!(!run.holds(look) && run.send(LOOK).is_none());
}

#[test]
fn a_request_that_its_client_cancels_does_not_count_as_released_at_once() {
    let mut run = Run::new(&["a"], SleepPlan::default());
    let write = run.send(WRITE).unwrap();
    run.sleep("a");
    run.holds.forget(write, run.now);
    assert_eq!(run.holds.episodes[0].released, Some(run.now + AFTER_GIVING_UP));
}
