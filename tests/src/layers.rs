//! Keeps the top-level modules of each crate in the order that its lib.rs lists, so that none is in a cycle.

use std::fs;
use std::path::{Path, PathBuf};

/// The entry points of the fuzzers, which may use any layer.
const ABOVE_THE_LAYERS: [&str; 2] = ["fuzzing", "fuzz_support"];

/// The modules in each row of the table in a crate's documentation, lowest first.
fn layers(lib: &str) -> Vec<Vec<&str>> {
    let rows = lib.lines().filter_map(|line| line.strip_prefix("//! | `")?.split_once("` |"));
    rows.map(|(modules, _)| modules.split("`, `").collect()).collect()
}

/// The first segment of each path that starts at the crate's root. `depth` is how far below the root the source is.
fn imports(source: &str, depth: usize) -> Vec<String> {
    // A unit test may use whatever it needs.
    let code = source.split("mod tests {").next().unwrap();
    let is_import = |line: &&str| !line.trim().starts_with("//");
    let code = code.lines().filter(is_import).collect::<Vec<_>>().join("\n");
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let first_segment = |path: &str| path.chars().take_while(|c| c.is_alphanumeric() || "_{".contains(*c)).collect();
    code.split("crate::").skip(1).map(first_segment).collect()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => vec![path.into()],
        Err(_) => vec![],
    }
}

pub fn source_of(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src")
}

/// The path and the file of each module below the root, but for tests and fuzzers.
pub fn modules(root: &Path) -> Vec<(Vec<String>, PathBuf)> {
    let module = |file: PathBuf| {
        let path = file.strip_prefix(root).unwrap().with_extension("");
        let segments = path.iter().map(|segment| segment.to_str().unwrap().to_string());
        (Vec::from_iter(segments.filter(|segment| segment != "mod")), file)
    };
    let is_exempt =
        |it: &String| ABOVE_THE_LAYERS.contains(&&**it) || ["lib", "main", "tests", "simulated"].contains(&&**it);
    sources(root).into_iter().map(module).filter(|(segments, _)| !segments.iter().any(is_exempt)).collect()
}

/// One sentence for each module that has no layer, and for each import from a layer that is not lower.
fn violations(root: &Path) -> Vec<String> {
    let lib = fs::read_to_string(root.join("lib.rs")).unwrap();
    let layers = layers(&lib);
    let layer_of = |module: &str| layers.iter().position(|layer| layer.contains(&module));
    let mut violations = vec![];
    for (segments, file) in modules(root) {
        let module = &*segments[0];
        let Some(own_layer) = layer_of(module) else {
            violations.push(format!("{module} is not in the table in lib.rs"));
            continue;
        };
        for import in imports(&fs::read_to_string(&file).unwrap(), segments.len()) {
            let is_defined_at_the_root = lib.contains(&format!("pub type {import}<"));
            let is_lower = layer_of(&import).is_some_and(|layer| layer < own_layer);
            if import != module && !is_lower && !is_defined_at_the_root {
                violations.push(format!("{} imports crate::{import}", segments.join("/")));
            }
        }
    }
    violations.sort();
    violations
}

#[test]
fn each_module_imports_only_from_lower_layers() {
    for name in ["proxy", "scenarios", "harness"] {
        assert_eq!(violations(&source_of(name)), [""; 0], "in {name}");
    }
}

#[test]
fn each_way_of_breaking_the_layers_is_noticed() {
    let root = tempfile::tempdir().unwrap();
    for (name, source) in [
        ("lib.rs", "//! | `low` | A job |\n//! | `left`, `right` | Another |\npub use left::Thing;"),
        ("low.rs", "use super::left::Thing;\nfn make() -> crate::Thing {}"),
        ("left.rs", "use crate::low::Other;\nuse crate::right::Sibling;"),
        ("right.rs", "use crate::{left, low};"),
        ("stray.rs", ""),
    ] {
        fs::write(root.path().join(name), source).unwrap();
    }
    assert_eq!(
        violations(root.path()),
        [
            "left imports crate::right",
            "low imports crate::Thing",
            "low imports crate::left",
            "right imports crate::{left",
            "stray is not in the table in lib.rs",
        ]
    );
}
