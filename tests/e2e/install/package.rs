//! What leaves the repository is enough to build from.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{read, repository};
use crate::harness::{Run, tool};

#[test]
fn the_package_and_the_images_context_hold_every_file_that_the_build_reads() {
    let mut cargo = tool(env!("CARGO"));
    cargo.current_dir(repository("")).args(["package", "--list", "--allow-dirty", "--offline"]);
    let packaged = cargo.run().ok();
    let packaged: Vec<_> = packaged.lines().map(Path::new).collect();
    let context = read("deploy/Dockerfile.dockerignore");
    let context: Vec<_> = context.lines().filter_map(|line| line.strip_prefix('!')).collect();

    let sources = ["Cargo.lock", "Cargo.toml", "build.rs", "migrations", "proto", "src"];
    let mut inputs: Vec<_> = sources.into_iter().flat_map(|path| files(repository(path))).collect();
    let embedded: Vec<_> = inputs.iter().flat_map(|file| embedded_by(file)).collect();
    assert!(!embedded.is_empty(), "the SQL migrations are embedded");
    inputs.extend(embedded);

    let root = repository("").canonicalize().unwrap();
    for input in inputs.iter().map(|input| input.canonicalize().unwrap()) {
        let input = input.strip_prefix(&root).unwrap();
        assert!(packaged.contains(&input), "{input:?} is not packaged");
        assert!(context.iter().any(|kept| input.starts_with(kept)), "{input:?} is left out");
    }
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// The files that a source file embeds, outside its tests.
fn embedded_by(file: &Path) -> Vec<PathBuf> {
    if file.extension().is_none_or(|extension| extension != "rs") || file.ends_with("tests.rs") {
        return Vec::new();
    }
    let source = fs::read_to_string(file).unwrap();
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let calls = ["include_str!(", "include_bytes!("].map(|call| code.split(call).skip(1));
    let paths = calls.into_iter().flatten().map(|call| call.split('"').nth(1).unwrap());
    paths.map(|path| file.with_file_name(path)).collect()
}
