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

const SCENARIO: &str = "restart.yaml";
const SCHEMA: &str = "scenario.schema.json";
const WORKFLOW: &str = ".github/workflows/hubspoke.yml";

pub fn init(InitArgs { source, name, dir }: &InitArgs) -> Result<()> {
    let product = Product::read(source, name.as_deref())?;
    let scenario = dir.join(SCENARIO);
    let command = format!("hubspoke run {}", shlex::try_quote(&scenario.to_string_lossy()).input("--dir")?);
    let relative_source = pathdiff::diff_paths(resolved(source)?, resolved(dir)?).unwrap_or(source.clone());
    let files = [
        (dir.join("stack.yaml"), files::stack(&product, &relative_source)?),
        (scenario, files::scenario(&product, SCHEMA)?),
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
    print_line(format!("\nRun the first scenario with:\n  {command}"));
    if !product.images.is_empty() {
        print_line(
            "\nIt takes these images from Docker, or pulls them. To use your own build, add --image NAME=REF|TAR|BINARY:",
        );
    }
    for (name, image) in &product.images {
        print_line(format!("  {name}: {}", image.reference));
    }
    Ok(())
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
