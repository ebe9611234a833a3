//! The project's source as lines and words, which is enough to follow a name in any language.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use crate::judge::change::Change;
use crate::judge::change::scan::{enclosing, is_test_code, names_around};
use crate::judge::language;

/// A file, and the index of a line in it.
pub type Place<'a> = (&'a str, usize);
pub type Lines<'a> = BTreeMap<&'a str, Vec<&'a str>>;

/// The project's test code, and the application too if the change reaches beyond the tests.
pub struct Sources<'a> {
    pub change: &'a Change,
    here: PathBuf,
    texts: BTreeMap<&'a str, String>,
    /// Where each word is.
    words: HashMap<String, Vec<Place<'a>>>,
}

impl<'a> Sources<'a> {
    pub fn of(change: &'a Change) -> Self {
        let needs_application = !change.touched.keys().all(|path| is_test_code(path));
        let is_wanted = |path: &&String| language::of(path).is_some() && (needs_application || is_test_code(path));
        let texts: BTreeMap<_, _> =
            change.paths.iter().filter(is_wanted).map(|path| (&**path, change.source(path))).collect();
        let mut places: HashMap<String, Vec<_>> = HashMap::new();
        for (path, text) in &texts {
            for (at, line) in text.lines().enumerate() {
                words(line).for_each(|word| places.entry(word.into()).or_default().push((*path, at)));
            }
        }
        Self { change, here: std::env::current_dir().unwrap_or_default(), texts, words: places }
    }

    pub fn lines(&self) -> Lines<'_> {
        self.texts.iter().map(|(path, text)| (*path, text.lines().collect())).collect()
    }

    /// A hook gives a path from the current directory, and a change one from the repository's root.
    pub fn as_hooks_name(&self, path: &str) -> String {
        let file = self.change.root.join(path);
        file.strip_prefix(&self.here).unwrap_or(&file).to_string_lossy().into_owned()
    }

    pub fn have_words_of(&self, name: &str) -> bool {
        words(name).all(|word| self.words.contains_key(word))
    }

    /// Where the import at `place` is used, or else what is called `name`.
    pub fn uses_at(&self, place: Place<'_>, name: Option<&str>, lines: &Lines<'_>) -> Vec<Place<'a>> {
        match name {
            _ if is_in_import(&lines[place.0], place.1) => self.uses_of_import(place, lines),
            Some(name) => self.uses_of(name, lines),
            None => vec![],
        }
    }

    /// Where `name` is used, under that name or under another that an import gives it. The imports are left out.
    fn uses_of(&self, name: &str, lines: &Lines<'_>) -> Vec<Place<'a>> {
        let places = |name: &str| self.words.get(name).into_iter().flatten().copied();
        let mut uses = vec![];
        for (path, at) in places(name) {
            match is_in_import(&lines[path], at) {
                true => {
                    uses.extend(alias_of(name, lines[path][at]).into_iter().flat_map(places).filter(|it| it.0 == path))
                }
                false => uses.push((path, at)),
            }
        }
        uses.retain(|(path, at)| !is_in_import(&lines[path], *at));
        uses
    }

    /// Where its own file uses what the import at `place` brings.
    fn uses_of_import(&self, (path, at): Place<'_>, lines: &Lines<'_>) -> Vec<Place<'a>> {
        let uses = words(lines[path][at]).filter_map(|word| self.words.get(word)).flatten().copied();
        uses.filter(|(other, at)| *other == path && !is_in_import(&lines[path], *at)).collect()
    }
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

pub fn is_in_import(source: &[&str], at: usize) -> bool {
    let is_import = |line: &str| {
        ["import ", "from ", "use ", "package "].iter().any(|start| line.trim_start().starts_with(start))
            || (line.contains("} = require(") && !line.starts_with(char::is_whitespace))
    };
    is_import(source[at]) || enclosing(source, at).first().is_some_and(|opener| is_import(source[*opener]))
}

fn alias_of<'l>(name: &str, import: &'l str) -> Option<&'l str> {
    let mut rests = import.match_indices(name).map(|(at, _)| &import[at + name.len()..]);
    words(rests.find_map(|rest| rest.strip_prefix(" as ").or(rest.strip_prefix(": ")))?).next()
}

pub fn is_decorator(line: &str) -> bool {
    line.trim_start().starts_with('@') || line.trim_start().starts_with("#[")
}

pub fn assigned_by(statement: &str) -> Option<&str> {
    let (target, value) = statement.split_once('=')?;
    words(target.split(':').next()?).last().filter(|_| !value.starts_with('>'))
}

/// The names of the functions and tests around a line, innermost first, and the line on which the innermost begins. At
/// the top level, that is the line on which its statement begins.
pub fn names_of(lines: &[&str], at: usize) -> (Vec<String>, usize) {
    let is_decorator = |at: &usize| is_decorator(lines[*at]);
    let mut starts: Vec<_> = [at].into_iter().chain(enclosing(lines, at)).collect();
    // A decorator belongs to the definition after it.
    if let Some(decorator) = starts.iter().copied().find(is_decorator) {
        let indentation = |at: usize| lines[at].len() - lines[at].trim_start().len();
        let is_definition = |at: &usize| {
            indentation(*at) == indentation(decorator)
                && !is_decorator(at)
                && lines[*at].trim_start().starts_with(char::is_alphabetic)
        };
        let definition = (decorator..lines.len()).find(is_definition).unwrap_or(decorator);
        starts = [definition].into_iter().chain(enclosing(lines, definition)).collect();
    }
    let names = names_around(lines, starts[0]);
    let has_name = |at: &usize| names.first().is_some_and(|name| lines[*at].contains(name));
    let start = starts.iter().copied().find(has_name).or(starts.last().copied()).unwrap_or(at);
    (names, start)
}
