//! Knows a test across runs even if its name holds an id that is new in each, as `test_order[3f2c9a…]` does.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::LazyLock;

use cotenant_scenarios::patterns::regex;
use regex_lite::{Captures, Regex};

/// A UUID, or any other run of letters and digits.
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[a-z0-9]+"));

/// Tests come in much the same order in each run, so the right name is among the first of its shape.
const MOST_COMPARED: usize = 16;

/// Pairs each name that the rehearsal did not have with one of the rehearsal's that this run has not had.
#[derive(Default)]
pub struct KnownNames {
    rehearsed: HashSet<String>,
    /// The rehearsal's names by their [`shape`], in order. It is filled when the first unknown name comes.
    by_shape: HashMap<String, VecDeque<String>>,
    order: Vec<String>,
    seen: HashSet<String>,
    /// From a name of this run to the rehearsal's.
    paired: HashMap<String, String>,
    /// From the rehearsal's name to one with `*` for the words that changed.
    pub stable: BTreeMap<String, String>,
    namesakes: HashMap<String, usize>,
}

/// `name` without the words that could be an id: those with a digit, and the long ones among its parameters. Numbers
/// aside, an id keeps its length from run to run.
fn shape(name: &str) -> String {
    let own = name.find("::").unwrap_or(0);
    let parameters = name[own..].find(['[', '/', ' ']).map_or(name.len(), |at| own + at);
    let masked = |word: &Captures<'_>| match word.get(0).map_or((0, ""), |it| (it.start(), it.as_str())) {
        (_, word) if word.bytes().all(|byte| byte.is_ascii_digit()) => "#".into(),
        (at, word) if word.contains(|c: char| c.is_ascii_digit()) || (at > parameters && word.len() >= 6) => {
            format!("*{}", word.len())
        }
        (_, word) => word.into(),
    };
    WORD.replace_all(name, masked).into()
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    WORD.find_iter(name).map(|word| word.as_str())
}

impl KnownNames {
    pub fn new(order: &[String]) -> Self {
        Self { rehearsed: order.iter().cloned().collect(), order: order.into(), ..Self::default() }
    }

    /// Changes `name` to the one that the test had in the rehearsal.
    pub fn resolve(&mut self, name: &mut String) {
        if self.rehearsed.contains(name) {
            self.seen.insert(name.clone());
        } else if let Some(known) = self.paired.get(name).cloned().or_else(|| self.pair(name)) {
            *name = known;
        }
    }

    fn pair(&mut self, name: &str) -> Option<String> {
        for known in std::mem::take(&mut self.order) {
            self.by_shape.entry(shape(&known)).or_default().push_back(known);
        }
        let own: Vec<_> = words(name).collect();
        let candidates = self.by_shape.get_mut(&shape(name))?;
        while candidates.pop_front_if(|known| self.seen.contains(known)).is_some() {}
        let changed = |known: &str| words(known).zip(&own).filter(|(then, now)| then != *now).count();
        let unseen = candidates.iter().enumerate().take(MOST_COMPARED).filter(|(_, known)| !self.seen.contains(*known));
        let (best, _) = unseen.min_by_key(|(_, known)| changed(known))?;
        let known = candidates.remove(best)?;
        let mut now = own.into_iter();
        let kept = |word: &Captures<'_>| if now.next() == Some(&word[0]) { word[0].to_string() } else { "*".into() };
        let stable = WORD.replace_all(&known, kept).into_owned();
        let nth = self.namesakes.entry(stable.clone()).and_modify(|count| *count += 1).or_insert(1);
        self.stable.insert(known.clone(), if *nth == 1 { stable } else { format!("{stable} #{nth}") });
        self.paired.insert(name.into(), known.clone());
        Some(known)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(rehearsed: &[&str], names: &[&str]) -> (Vec<String>, Vec<String>) {
        let mut known = KnownNames::new(&rehearsed.iter().map(ToString::to_string).collect::<Vec<_>>());
        let mut names: Vec<_> = names.iter().map(ToString::to_string).collect();
        names.iter_mut().for_each(|name| known.resolve(name));
        (names, known.stable.into_values().collect())
    }

    #[test]
    fn a_new_id_is_paired_with_the_old_one_of_the_same_test_in_order() {
        let rehearsed = ["t::a[7]", "t::a[x1]", "t::a[x2]", "t::b[x3]"];
        let (names, stable) = resolved(&rehearsed, &["t::b[q4]", "t::a[7]", "t::a[y1]", "t::a[y2]", "t::a[y1]"]);
        assert_eq!(names, ["t::b[x3]", "t::a[7]", "t::a[x1]", "t::a[x2]", "t::a[x1]"]);
        assert_eq!(stable, ["t::a[*]", "t::a[*] #2", "t::b[*]"]);
    }

    #[test]
    fn a_constant_name_is_not_taken_by_a_new_one_that_comes_first() {
        let rehearsed = ["t::a[empty]", "t::a[qzkfwaxj]"];
        let (names, stable) = resolved(&rehearsed, &["t::a[mbvtrepl]", "t::a[empty]"]);
        assert_eq!((names, stable), (vec![rehearsed[1].into(), rehearsed[0].into()], vec!["t::a[*]".into()]));
    }

    #[test]
    fn a_uuid_is_one_word_even_where_two_share_a_part() {
        let (_, stable) =
            resolved(&["T/0190a1b2-0000-7000-8000-00000000000a"], &["T/0190a1b2-1111-7000-8000-00000000000b"]);
        assert_eq!(stable, ["T/*"]);
    }

    #[test]
    fn a_test_that_the_rehearsal_lacked_keeps_its_name() {
        assert_eq!(resolved(&["t::a", "b"], &["t::a", "t::c", "t::d[1]", "e"]).0, ["t::a", "t::c", "t::d[1]", "e"]);
    }
}
