//! Keeps the modules of one folder from importing each other in a circle, at any depth. A parent and its child may.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::{Item, UseTree};

use crate::layers::{modules, source_of};

type Segments = Vec<String>;
/// By module, the whole path of each thing that it imports from its own crate.
type Imports = BTreeMap<Segments, Vec<Segments>>;

fn paths(tree: &UseTree) -> Vec<Segments> {
    match tree {
        UseTree::Path(it) => {
            paths(&it.tree).into_iter().map(|rest| [vec![it.ident.to_string()], rest].concat()).collect()
        }
        UseTree::Group(it) => it.items.iter().flat_map(paths).collect(),
        UseTree::Name(it) => vec![vec![it.ident.to_string()]],
        UseTree::Rename(it) => vec![vec![it.ident.to_string()]],
        UseTree::Glob(_) => vec![vec![]],
    }
}

fn imports(root: &Path) -> Imports {
    let of_module = |(module, file): (Segments, _)| {
        let from_root = |path: Segments| match path.iter().take_while(|segment| *segment == "super").count() {
            _ if path[0] == "crate" => path[1..].to_vec(),
            up => [&module[..module.len() - up], &path[up..]].concat(),
        };
        let items = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items;
        let trees = items.iter().filter_map(|item| if let Item::Use(it) = item { Some(&it.tree) } else { None });
        (module.clone(), trees.flat_map(paths).map(from_root).collect())
    };
    modules(root).into_iter().map(of_module).collect()
}

/// The module that defines what `path` names, past any parent that exports it again.
fn definer<'a>(path: &'a [String], imports: &'a Imports) -> &'a [String] {
    let depth = (1..=path.len()).rfind(|depth| imports.contains_key(&path[..*depth])).unwrap_or(0);
    let (module, name) = (&path[..depth], path.get(depth));
    let is_from_child = |it: &&Segments| it.last() == name && it.len() > depth + 1 && it.starts_with(module);
    imports.get(module).into_iter().flatten().find(is_from_child).map_or(module, |inner| definer(inner, imports))
}

/// The modules that lead back to themselves through their siblings. What a module's children import counts as its own.
fn in_cycles(root: &Path) -> Vec<String> {
    let imports = imports(root);
    let mut edges = BTreeSet::new();
    for (module, paths) in &imports {
        for other in paths.iter().map(|path| definer(path, &imports)) {
            if let Some(fork) = module.iter().zip(other).position(|(a, b)| a != b) {
                edges.insert((module[..=fork].join("::"), other[..=fork].join("::")));
            }
        }
    }
    // An edge with no edge before it, or none after it, is in no cycle.
    loop {
        let (starts, ends): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let count = edges.len();
        edges.retain(|(from, to)| ends.contains(from) && starts.contains(to));
        if edges.len() == count {
            return starts.into_iter().collect();
        }
    }
}

#[test]
fn no_siblings_are_in_a_cycle() {
    for name in ["proxy", "scenarios", "harness"] {
        assert_eq!(in_cycles(&source_of(name)), [""; 0], "in {name}");
    }
}

#[test]
fn a_cycle_through_a_child_and_a_parents_export_is_noticed() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("top/left")).unwrap();
    for (name, source) in [
        ("top/mod.rs", "pub use left::Thing;"),
        ("top/left/mod.rs", "use std::fmt;"),
        ("top/left/inner.rs", "use crate::top::{leaf::One, right::Other};"),
        ("top/right.rs", "use super::Thing;"),
        ("top/leaf.rs", ""),
    ] {
        fs::write(root.path().join(name), source).unwrap();
    }
    assert_eq!(in_cycles(root.path()), ["top::left", "top::right"]);
}
