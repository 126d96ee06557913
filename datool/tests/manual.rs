//! The manual's examples run as they are printed, and the modules are as it describes them.

use std::{
    collections::{BTreeMap, BTreeSet},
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
    assert!(Path::new("nginx.html").exists() && Path::new("changes.json").exists());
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
        for path in files.iter().filter(|path| is_product_code(path)) {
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

#[test]
fn no_sibling_files_import_each_other_in_a_circle() {
    let mut imports = BTreeMap::new();
    for path in files_under(repository().join("datool/src")) {
        // A `mod.rs` is the parent of the files beside it, and not their sibling.
        if is_product_code(&path) && !path.ends_with("mod.rs") {
            imports.insert(path.clone(), imported_siblings(&path));
        }
    }
    let in_circles: Vec<_> =
        imports.keys().filter(|path| leads_to_itself(path, &imports)).collect();
    assert!(in_circles.is_empty(), "these files import each other in circles: {in_circles:#?}");
}

fn is_product_code(path: &Path) -> bool {
    let mut folders = path.ancestors().take_while(|folder| !folder.ends_with("src"));
    let is_test = path.ends_with("tests.rs") || folders.any(|folder| folder.ends_with("tests"));
    path.extension() == Some("rs".as_ref()) && !is_test
}

/// The files beside `path` that its code names, through `super::` or through their folder's name.
fn imported_siblings(path: &Path) -> BTreeSet<PathBuf> {
    let text = fs::read_to_string(path).unwrap();
    let mut code = String::new();
    for line in text.lines().take_while(|line| !line.ends_with("mod tests {")) {
        if !line.trim_start().starts_with("//") {
            code.push_str(line);
        }
    }
    let folder = path.parent().unwrap().file_name().unwrap().to_str().unwrap();
    let mut siblings = BTreeSet::new();
    for prefix in ["super::".to_owned(), format!("{folder}::")] {
        for (start, _) in code.match_indices(&prefix) {
            for name in first_names(&code[start + prefix.len()..]) {
                let sibling = path.with_file_name(format!("{name}.rs"));
                if sibling != path && sibling.exists() {
                    siblings.insert(sibling);
                }
            }
        }
    }
    siblings
}

/// The first name of each path in the import that `text` starts with: `a` and `d` for `{a::{b, c}, d}`.
fn first_names(text: &str) -> Vec<&str> {
    fn first_word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    if !text.starts_with('{') {
        return vec![first_word(text)];
    }
    let mut names = Vec::new();
    let mut depth = 0;
    for (index, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            break;
        }
        if depth == 1 && matches!(character, '{' | ',') {
            names.push(first_word(&text[index + 1..]));
        }
    }
    names
}

fn leads_to_itself(start: &Path, imports: &BTreeMap<PathBuf, BTreeSet<PathBuf>>) -> bool {
    let mut reached = BTreeSet::new();
    let mut to_visit = vec![start];
    while let Some(path) = to_visit.pop() {
        let Some(imported) = imports.get(path) else { continue };
        for sibling in imported {
            if reached.insert(sibling.as_path()) {
                to_visit.push(sibling);
            }
        }
    }
    reached.contains(start)
}
