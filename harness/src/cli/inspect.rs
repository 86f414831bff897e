//! Implements the commands that change no clusters or images: `list`, `doctor`, `report`, `compare` and `trend`.

use std::path::{Path, PathBuf};

use super::print_line;
use crate::cluster::node_image;
use crate::cluster::preflight::{Machine, ResourceDemand};
use crate::docker::Engine;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::report::{Reporter, Style, Terminal, compare, headline, replay, stored, trend};
use crate::spec::{BUILT_IN_STACKS, Scenario, Stack};

pub fn list() -> Result<()> {
    for Scenario { file, .. } in Scenario::built_in()? {
        print_line(format!("{}\n  {}", file.name, file.about));
        for (name, variant) in &file.variants {
            let expect = variant.expect.map_or("passes".into(), |verdict| verdict.to_string());
            let stacks =
                variant.stacks.as_ref().map(|stacks| format!("only on {}", stacks.join(", "))).unwrap_or_default();
            print_line(format!("    {name:<18}{expect:<12}{stacks}").trim_end());
        }
    }
    for name in BUILT_IN_STACKS {
        let stack = Stack::find(name, Path::new(""))?;
        let images: Vec<&str> = stack.images.keys().map(String::as_str).collect();
        print_line(format!("\nstack {}\n  {}\n  images: {}", stack.name, stack.about, images.join(", ")));
    }
    Ok(())
}

pub async fn doctor(options: &Options) -> Result<()> {
    let engine = Engine::connect().await?;
    let machine = Machine::inspect(&engine);
    let has_to_build = node_image::has_to_build(&engine, None, options).await?;
    let hub_and_spoke = ResourceDemand {
        nodes: 2,
        has_published_image: !options.offline,
        node_images_to_build: has_to_build.into(),
        ..Default::default()
    };
    for finding in machine.checks(&hub_and_spoke) {
        print_line(format!("{} {finding}", if finding.ok { "ok  " } else { "FAIL" }));
    }
    if crate::host::find_program("helm").is_none() {
        print_line("note helm: not on PATH; only the upstream stack needs it");
    }
    machine.require(&hub_and_spoke)
}

pub fn report(path: &Path) -> Result<()> {
    let dir = replay::output_directory(path)?;
    let records = replay::records(&dir)?;
    for record in &records {
        print_line(headline(record));
    }
    let mut reporter = Reporter::new(&dir, Terminal::new(Style::Live))?;
    reporter.add(records)?;
    reporter.close()
}

pub fn compare(earlier: &[PathBuf], later: &Path, tolerance: u32) -> Result<()> {
    let report = stored::read(later)?;
    // A report that is its own baseline can never be worse. A pipe has no canonical path.
    if let Ok(later) = later.canonicalize()
        && let Some(same) = earlier.iter().find(|path| path.canonicalize().is_ok_and(|path| path == later))
    {
        return Err(Error::input(format!(
            "{} is the report to check; remove it from the earlier reports",
            same.display()
        )));
    }
    let earlier = earlier.iter().map(|path| stored::read(path)).collect::<Result<Vec<_>>>()?;
    let compare::Comparison { regressions, from_the_machine, paired, without_baseline } =
        compare::compare(&earlier, &report, tolerance);
    if !without_baseline.is_empty() {
        print_line(format!("these figures have no baseline:\n  {}", without_baseline.join("\n  ")));
    }
    if !from_the_machine.is_empty() {
        print_line(format!("a slower machine explains these increases:\n  {}", from_the_machine.join("\n  ")));
    }
    if !regressions.is_empty() {
        return Err(Error::failed(format!("{} has regressions:\n  {}", later.display(), regressions.join("\n  "))));
    }
    if paired == 0 {
        return Err(Error::input(format!(
            "no run of {} is in an earlier report, so nothing was compared",
            later.display()
        )));
    }
    print_line("no regression");
    Ok(())
}

pub fn trend(nights: &[PathBuf], out: &Path, tolerance: u32) -> Result<()> {
    trend::write(nights, out, tolerance)?.into_iter().for_each(print_line);
    Ok(())
}
