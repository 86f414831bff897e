//! The commands that boot clusters.

use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::args::Run;
use super::{say, status};
use crate::error::{Error, Result};
use crate::events::{Emitter, Event, Redactor};
use crate::host::{self, lock};
use crate::options::Options;
use crate::report::{Record, Reporter, Style, Terminal};
use crate::runner::{Keep, Stop, play};
use crate::spec::{Located, Scenario, Verdict};

pub async fn run(run: Run, options: Options, stop: &Stop) -> Result<u8> {
    let mut options = run.inputs.apply_to(options);
    options.settings.timeout = run.timeout;
    options.settings.strict = run.strict;
    options.settings.keep = if run.keep { Keep::Always } else { Keep::Never };
    let mut plans =
        options.plans(&run.scenarios.iter().map(|name| Scenario::find(name)).collect::<Result<Vec<_>>>()?)?;
    if run.bisect {
        match &mut plans[..] {
            // The commit under test decides the verdict, so none is expected.
            [plan] if plan.needs.has_judge => plan.expect = None,
            _ => {
                return Err(Error::Input(
                    "--bisect needs one scenario that has a judge, and one variant (--variant)".into(),
                ));
            }
        }
    }
    let mut reporter = Reporter::new(&run.out, Terminal::new(Style::Live))?;
    for plan in plans.iter().flat_map(|plan| std::iter::repeat_n(plan, run.repeat.get() as usize)) {
        let recording = reporter.begin(plan, &options.command(plan))?;
        play(plan, &options.settings, &recording.events, recording.dir.clone(), stop).await;
        reporter.end(&recording)?;
        // After anything but a failed check, the next run would only fail in the same way.
        if reporter.records.last().is_some_and(|record| !matches!(record.error, None | Some(Error::Failed(_)))) {
            break;
        }
    }
    reporter.close()?;
    Ok(exit_status(&reporter.records, run.bisect))
}

fn exit_status(records: &[Record], bisect: bool) -> u8 {
    let worst =
        records.iter().filter_map(|record| record.error.as_ref()).map(|error| status(error, bisect)).max().unwrap_or(0);
    // One reproduction among the repeats shows that the commit has the bug.
    // One that `--strict` has failed shows nothing.
    let doubted = |record: &Record| !record.passed && !record.warnings.is_empty();
    let reproduced = records.iter().any(|record| record.verdict == Some(Verdict::Reproduced) && !doubted(record));
    if bisect && reproduced && worst < 128 { 1 } else { worst }
}

/// Progress goes to standard error, and `export` lines to standard output, for `eval`.
pub async fn up(spokes: u8, mut options: Options, stop: &Stop) -> Result<u8> {
    let spokes: Vec<String> = (1..=spokes).map(|number| format!("spoke{number}")).collect();
    let clusters: Value =
        ["hub"].into_iter().chain(spokes.iter().map(String::as_str)).map(|name| (name, json!({}))).collect();
    let imports = spokes.iter().map(|spoke| json!({"import": {"hub": "hub", "cluster": spoke}}));
    let steps: Value =
        [json!({"install": {"cluster": "hub", "component": "hub"}})].into_iter().chain(imports).collect();
    let file = Located::unlocated(Path::new("up"), json!({"name": "up", "clusters": clusters, "steps": steps}));
    options.settings.keep = Keep::IfPassed;
    let mut plans = options.plans(&[Scenario::from_source(file)?])?;
    // The checks are those of whoever uses the clusters.
    plans[0].needs.warnings.clear();

    let (record, terminal) = (Arc::new(Mutex::new(Record::default())), Terminal::new(Style::Aside));
    let shared = record.clone();
    let events = Emitter::new(Redactor::default(), move |at, event| {
        let mut record = lock(&shared);
        record.take(at, event);
        terminal.show(&record, event);
        if let Event::Kept { run, clusters } = event {
            say(format!("export HUBSPOKE_RUN={run}"));
            for (name, kubeconfig) in clusters {
                say(format!(
                    "export KUBECONFIG_{}={}",
                    name.to_uppercase(),
                    shlex::try_quote(kubeconfig).unwrap_or_default()
                ));
            }
        }
    });
    let out = host::cache("up")?;
    play(&plans[0], &options.settings, &events, out.clone(), stop).await;
    let record = lock(&record).clone();
    if !record.evidence.is_empty() {
        super::complain(&Error::Failed(format!("evidence is in {}", out.display())));
    }
    Ok(exit_status(&[record], false))
}
