//! Implements the commands that boot clusters and run steps on them: `run`, `search` and `up`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::args::{RunArgs, SearchArgs};
use super::{BISECT_ABORT, BISECT_BAD, error_status, print_error, print_line};
use crate::api::run_all;
use crate::cluster::kubeconfig_variable;
use crate::error::{Error, Result};
use crate::events::{Emitter, Event, Redactor};
use crate::executor::{Outcome, RunContext, Stop};
use crate::host::{self, lock};
use crate::options::{Keep, Options, Reuse};
use crate::plan::Plan;
use crate::provision::{self, AllSteps, ClusterSource};
use crate::report::files::remove_reports;
use crate::report::merge::copy_runs;
use crate::report::{RecordBuilder, Reporter, Style, Terminal, headline};
use crate::search::{self, Clients, Coverage, PointSource, Settings, Times};
use crate::spec::stack::split_choice;
use crate::spec::{Located, Scenario, Stack};

pub async fn run(run: RunArgs, options: Options, stop: &Stop) -> Result<u8> {
    remove_reports(&run.out)?;
    let reuse = run.reuse.zip(run.from).map(|(id, from)| Reuse { run: id, from, rewind: run.rewind });
    let keep = if run.keep || reuse.is_some() { Keep::Always } else { Keep::Never };
    let options = Options {
        timeout: run.timeout,
        checkpoints: run.checkpoints && !run.fresh,
        strict: run.strict,
        evidence: run.evidence,
        keep,
        reuse,
        ..run.flags.apply_to(options)?
    };
    let scenarios = run.scenarios.iter().map(|name| Scenario::find(name)).collect::<Result<Vec<_>>>()?;
    let mut plans = Plan::of_all(&scenarios, &options)?;
    if options.reuse.is_some() && plans.len() > 1 {
        return Err(Error::input("--reuse needs one scenario, and one variant (--variant)"));
    }
    if run.bisect {
        match &mut plans[..] {
            // The verdict depends on the commit under test, so the variant's `expect` does not apply.
            [plan] if plan.has_judge => plan.expect = None,
            _ => {
                return Err(Error::input("--bisect needs one scenario that has a judge, and one variant (--variant)"));
            }
        }
    }
    let runs = plans.iter().flat_map(|plan| std::iter::repeat_n(plan, run.repeat.get() as usize));
    let style = if run.jobs.get() > 1 { Style::Interleaved } else { Style::Live };
    let outcomes = run_all(runs, run.jobs.get(), Reporter::new(&run.out, Terminal::new(style))?, stop).await?;
    Ok(exit_status(&outcomes, run.bisect))
}

pub async fn search(search: SearchArgs, options: Options, stop: &Stop) -> Result<u8> {
    let SearchArgs { scenario, flags, from, client, program, shard, learn, points, recheck, ignore, out, anew, .. } =
        search;
    let (budget, limit) = (search.budget.map(|budget| budget.0), search.limit.map(Into::into));
    let jobs = search.jobs.map(Into::into);
    let times = Times { hold: search.hold.0, heal: search.heal.0 };
    let clients = Clients { user: client, program };
    let points =
        if learn { PointSource::OnlyCleanRuns } else { points.map_or(PointSource::CleanRuns, PointSource::Learned) };
    let settings = Settings { out, from, clients, shard, times, points, budget, limit, recheck, ignore, jobs, anew };
    let (scenario, options) = (Scenario::find(&scenario)?, flags.apply_to(options)?);
    search::search(&scenario, &options, &settings, stop, &print_line).await.map(search_status)
}

pub fn merge(dirs: &[PathBuf], out: &Path) -> Result<u8> {
    if dirs.iter().any(|dir| search::is_in(dir)) {
        return search::merge(dirs, out, &print_line).map(search_status);
    }
    let records = copy_runs(dirs, out)?;
    records.iter().for_each(|record| print_line(headline(record)));
    let worst = records.iter().filter_map(|record| Some(error_status(record.error.as_ref()?, false))).max();
    let mut reporter = Reporter::new(out, Terminal::new(Style::Live))?;
    reporter.add(records)?;
    reporter.close().map(|()| worst.unwrap_or(0))
}

fn search_status(coverage: Coverage) -> u8 {
    match coverage {
        Coverage::Complete => 0,
        Coverage::HasFindings => 1,
        Coverage::Incomplete => 4,
    }
}

fn exit_status(outcomes: &[Outcome], bisect: bool) -> u8 {
    let errors = outcomes.iter().filter_map(|outcome| outcome.error.as_ref());
    let worst = errors.map(|error| error_status(error, bisect)).max().unwrap_or(0);
    // One symptom among the repeats shows that the commit has the bug.
    let is_bad = outcomes.iter().any(|outcome| outcome.shows_a_symptom);
    if bisect && is_bad && worst < BISECT_ABORT { BISECT_BAD } else { worst }
}

/// Prints progress to stderr and `export` lines to stdout, so that the output can be passed to `eval`.
pub async fn up(spokes: u8, options: Options, stop: &Stop) -> Result<u8> {
    let mut plan =
        Plan::of_all(&[hub_with_spokes(spokes, &options)?], &Options { keep: Keep::IfPassed, ..options })?.remove(0);
    // Do not warn that the plan has no checks: whoever uses the clusters brings their own.
    plan.needs.warnings.clear();

    let (builder, terminal) = (Arc::new(Mutex::new(RecordBuilder::default())), Terminal::new(Style::Stderr));
    let shared = builder.clone();
    let events = Emitter::new(Redactor::default(), move |entry| {
        let mut builder = lock(&shared);
        builder.add_event(entry);
        terminal.show(&builder.record, entry);
        if let Event::Kept { run, clusters, .. } = &entry.event {
            print_line(format!("export HUBSPOKE_RUN={run}"));
            for (name, kubeconfig) in clusters {
                let kubeconfig = shlex::try_quote(kubeconfig).unwrap_or_default();
                print_line(format!("export {}={kubeconfig}", kubeconfig_variable(name)));
            }
        }
    });
    let context = RunContext { events, out: host::cache("up")?, stop: stop.clone() };
    let outcome = provision::run(&plan, ClusterSource::New, &AllSteps, &context).await;
    if !lock(&builder).record.evidence.is_empty() {
        print_error(&Error::failed(format!("evidence is in {}", outcome.directory.display())));
    }
    Ok(exit_status(&[outcome], false))
}

fn hub_with_spokes(spokes: u8, options: &Options) -> Result<Scenario> {
    let choices = Vec::from_iter(options.stack_choices().into_iter().map(|choice| split_choice(choice)));
    let chosen_for = |wanted| choices.iter().rfind(|(cluster, _)| *cluster == wanted).map(|(_, stack)| *stack);
    let stack = Stack::find(chosen_for(Some("hub")).or(chosen_for(None)).unwrap_or("bundled"), Path::new(""))?;
    let mut clusters = json!({"hub": {}});
    for (name, settings) in &stack.up.clusters {
        clusters[name] = settings.clone();
    }
    let mut steps = vec![json!({"install": {"cluster": "hub", "component": stack.main_component()}})];
    for number in 1..=spokes {
        let spoke = format!("spoke{number}");
        clusters[&spoke] = json!({});
        steps.push(json!({"import": {"hub": "hub", "cluster": spoke}}));
    }
    Scenario::from_source(Located::unlocated(
        Path::new("up"),
        json!({"name": "up", "clusters": clusters, "steps": steps}),
    ))
}
