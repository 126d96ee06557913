//! The manual's examples run as they are printed, and the modules are as it describes them.

use std::{
    fs,
    path::{Path, PathBuf},
};

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(&path) else { return vec![path] };
    entries.flat_map(|entry| files_under(entry.unwrap().path())).collect()
}

#[test]
fn the_examples_print_what_the_manual_says() {
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(repository().join("examples"), directory.path().join("examples"))
        .unwrap();
    std::env::set_current_dir(&directory).unwrap();
    trycmd::TestCases::new()
        .register_bin("datool", PathBuf::from(env!("CARGO_BIN_EXE_datool")))
        .case(repository().join("README.md"))
        .case(repository().join("docs/*.md"))
        .run();
    assert!(Path::new("shop.html").exists() && Path::new("changes.json").exists());
}

#[test]
fn imports_run_one_way() {
    let page = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let source = repository().join("datool/src");
    let modules: Vec<&str> = page
        .lines()
        .filter_map(|line| line.strip_prefix("| `datool/src/")?.split(['/', '`']).next())
        .collect();
    let mut unlisted: Vec<_> =
        fs::read_dir(&source).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    unlisted.retain(|name| !modules.iter().any(|module| name == module));
    unlisted.sort();
    assert_eq!(unlisted, ["fuzzing.rs", "lib.rs", "main.rs"]);
    for (index, module) in modules.iter().enumerate() {
        let files = files_under(source.join(module));
        let is_code = |path: &&PathBuf| {
            let is_test = path.ends_with("tests.rs")
                || path.parent().is_some_and(|folder| folder.ends_with("tests"));
            path.extension() == Some("rs".as_ref()) && !is_test
        };
        for path in files.iter().filter(is_code) {
            let text = fs::read_to_string(path).unwrap();
            let text = text.split("\nmod tests {").next().unwrap_or_default();
            // A visibility imports nothing.
            let text = text.replace("pub(in crate::", "pub(");
            let imports: Vec<&str> =
                text.split("crate::").skip(1).filter_map(|rest| rest.split(';').next()).collect();
            for later in &modules[index + 1..] {
                let names_it = |import: &&str| {
                    import
                        .split(|c: char| !c.is_alphanumeric() && c != '_')
                        .any(|word| word == later.trim_end_matches(".rs"))
                };
                assert!(!imports.iter().any(names_it), "{} imports {later}", path.display());
            }
        }
    }
}
