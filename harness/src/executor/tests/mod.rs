//! Tests the real planner and executor against fake clusters, in virtual time.

mod cancellation;
mod cleanup;
mod failures;
mod fake;
mod order;
mod skipping;

use std::sync::{Arc, Mutex};

use super::*;
use crate::error::{Error, ErrorKind};
use crate::events::{Emitter, Event, Redactor, TimedEvent};
use crate::host::lock;
use crate::options::Options;
use crate::plan::tests::Files;
use fake::FakeClusters;

const NODES: &str = "cluster: hub, object: {apiVersion: v1, kind: Node}";
const STACK: &str = "name: own
import:
  hub: [run: {command: [accept]}]
  cluster: [run: {command: [agent]}]
  joined: {cluster: '${hub}', object: {apiVersion: v1, kind: Node}}
fleet:
  params: {error: failed}
  steps: [run: {command: [spokes, 0, '${error}']}]
  cleanup: [run: {command: [no-spokes]}]";

struct TestRun {
    files: Files,
    options: Options,
    clusters: FakeClusters,
    start: StartPoint,
    stop: Stop,
}

struct Finished {
    outcome: Outcome,
    log: Vec<String>,
    events: Vec<TimedEvent>,
}

impl TestRun {
    /// In `steps`, `<a, 5>` stands for a `run` step with those words. A scenario with an `attempt` expects `healthy`.
    fn of(steps: &str) -> Self {
        let variants = if steps.contains("attempt") { "variants: {only: {expect: healthy}}" } else { "" };
        let steps = steps.replace('<', "run: {reads: [], command: [").replace('>', "]}").replace("NODES", NODES);
        Self {
            files: Files::scenario(&format!("stack: .\n{variants}\nsteps: [{steps}]")).with("stack.yaml", STACK),
            options: Options::new(),
            clusters: FakeClusters::new(),
            start: StartPoint::default(),
            stop: Stop::default(),
        }
    }

    async fn run(self) -> Finished {
        let (plan, received) = (self.files.plan(&self.options).unwrap(), Arc::new(Mutex::new(Vec::new())));
        let sink = received.clone();
        let events = Emitter::new(Redactor::default(), move |event| lock(&sink).push(event.clone()));
        let context = RunContext { events, out: "out".into(), stop: self.stop };
        let outcome = match Executor::open(&plan, self.clusters.clone(), self.start, context).await {
            Ok(executor) => {
                let steps = executor.supervise(executor.all_steps(&plan)).await;
                executor.finish(steps).await
            }
            Err(outcome) => *outcome,
        };
        let finished = Finished { outcome, log: lock(&self.clusters.log).clone(), events: lock(&received).clone() };
        finished.assert_events_are_complete();
        finished
    }
}

impl Finished {
    fn error_kind(&self) -> Option<ErrorKind> {
        self.outcome.error.as_ref().map(Error::kind)
    }

    fn message(&self) -> String {
        self.outcome.error.as_ref().map(ToString::to_string).unwrap_or_default()
    }

    /// `ID STATUS` for each step, in the order in which they finished.
    fn statuses(&self) -> Vec<String> {
        let status = |timed: &TimedEvent| match &timed.event {
            Event::StepFinished { status, .. } => Some(format!("{} {status:?}", timed.step.as_ref()?)),
            _ => None,
        };
        self.events.iter().filter_map(status).collect()
    }

    /// However a run ends, each step that started has finished, and the last event is the run's own finish.
    fn assert_events_are_complete(&self) {
        let mut open = Vec::new();
        for TimedEvent { event, step, .. } in &self.events {
            match event {
                Event::StepStarted { .. } => open.push(step),
                Event::StepFinished { .. } => open.retain(|other| *other != step),
                _ => {}
            }
        }
        assert!(open.is_empty(), "never finished: {open:?}");
        assert!(matches!(self.events.last().unwrap().event, Event::RunFinished { .. }));
    }
}
