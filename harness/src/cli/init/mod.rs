//! Implements `init`, which writes a stack, a first scenario and a CI job for a product's manifests.

mod files;
mod product;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::args::InitArgs;
use super::print_line;
use crate::error::{Context, Error, Result};
use product::Product;

/// In a directory of its own, so that `*.yaml` names only scenarios.
const STACK_DIR: &str = "stack";
const SCENARIO: &str = "restart.yaml";
const SCHEMA: &str = "scenario.schema.json";
const WORKFLOW: &str = ".github/workflows/hubspoke.yml";

pub fn init(InitArgs { source, name, dir }: &InitArgs, offline: bool) -> Result<()> {
    let product = Product::read(source, name.as_deref())?;
    let command = format!("hubspoke run {}/*.yaml", shlex::try_quote(&dir.to_string_lossy()).input("--dir")?);
    let stack_dir = dir.join(STACK_DIR);
    let relative_source = pathdiff::diff_paths(resolved(source)?, resolved(&stack_dir)?).unwrap_or(source.clone());
    let files = [
        (stack_dir.join("stack.yaml"), files::stack(&product, &relative_source)?),
        (dir.join(SCENARIO), files::scenario(&product, STACK_DIR, SCHEMA)?),
        (dir.join(SCHEMA), format!("{:#}\n", crate::plan::schema::schema())),
        (WORKFLOW.into(), files::workflow(&command)),
    ];
    if let Some((path, _)) = files[..3].iter().find(|(path, _)| exists(path)) {
        return Err(Error::input(format!("{} exists, so nothing was written; choose another --dir", path.display())));
    }
    for (path, content) in files {
        if exists(&path) {
            print_line(format!("left {} as it is; add `{command}` to it", path.display()));
        } else {
            write_new(&path, &content).environment(format!("cannot write {}", path.display()))?;
            print_line(format!("wrote {}", path.display()));
        }
    }
    print_next_steps(&product, &command, offline);
    Ok(())
}

fn print_next_steps(product: &Product, command: &str, offline: bool) {
    print_line(format!("\nRun the first scenario with:\n  {command}"));
    if !product.images.is_empty() {
        let source = if offline { "Offline, Docker has to have these images" } else { "It pulls these images" };
        print_line(format!("\n{source}. To use your own builds, add these flags, or list them in a --config file:"));
    }
    for (name, image) in &product.images {
        print_line(format!("  --image {name}=REF|TAR|BINARY    for {}", image.reference));
    }
}

/// Also true for a broken symbolic link.
fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// An absolute path without symbolic links, of which only the start has to exist.
fn resolved(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path).input(path.display())?;
    let existing = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    Ok(path.ancestors().find_map(existing).unwrap_or(path.clone()))
}

fn write_new(path: &Path, content: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)?.write_all(content.as_bytes())
}
