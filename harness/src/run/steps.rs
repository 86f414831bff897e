//! Carries out steps: the flow of control here, the work itself in the modules beside it.

use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;

use super::{Event, Status, World, objects, programs, writes};
use crate::check::{self, Monitor};
use crate::cluster::Power;
use crate::error::{Error, Result};
use crate::host::lock;
use crate::scenario::{Action, Call, Check, Import, Judge, Located, RotatedAuthority, Span, Step, Vars, Verdict};

const JOIN_TIMEOUT: Span = Span(Duration::from_secs(180));
/// With `tryFor`, how long one application gets before the next.
const JOIN_ATTEMPT: Duration = Duration::from_secs(8);

impl World {
    /// One of the scenario's own steps. Those inside it, a repeat's or a stack's, are not reported one by one.
    pub async fn step(&self, source: &Located, vars: &mut Vars) -> Result<()> {
        let step = parse(source, vars)?;
        let name = step.title.clone();
        if !step.enabled {
            self.mark_start(&step);
            self.events.emit(Event::StepFinished {
                name,
                status: Status::Skipped,
                seconds: 0.0,
                message: "its `when` is false".into(),
            });
            return Ok(());
        }
        let mut clusters: Vec<String> = step.action.clusters().into_iter().cloned().collect();
        clusters.sort();
        clusters.dedup();
        self.events.emit(Event::StepStarted { name: name.clone(), clusters, fault: step.action.is_fault() });
        lock(&self.progress).open_step = Some((name.clone(), Instant::now()));
        let result = self.perform(&step, vars).await;
        match &result {
            Ok(message) => self.close_step(Status::Passed, message.clone()),
            Err(error) => self.fail_open_step(error),
        }
        result.map(drop).map_err(|error| error.within(format!("step `{name}` ({})", source.place())))
    }

    /// Also for a step that a signal, a timeout or a dead node cut short.
    pub(super) fn fail_open_step(&self, error: &Error) {
        self.close_step(Status::Failed, error.to_string());
    }

    fn close_step(&self, status: Status, message: String) {
        if let Some((name, began)) = lock(&self.progress).open_step.take() {
            self.events.emit(Event::StepFinished { name, status, seconds: began.elapsed().as_secs_f64(), message });
        }
    }

    fn mark_start(&self, step: &Step) -> Timestamp {
        let now = Timestamp::now();
        lock(&self.progress).step_starts.extend(step.name.clone().map(|name| (name, now)));
        now
    }

    fn inner_steps<'a>(&'a self, sources: &'a [Located], vars: &'a mut Vars) -> BoxFuture<'a, Result<()>> {
        async move {
            for source in sources {
                let step = parse(source, vars)?;
                if step.enabled {
                    self.perform(&step, vars).await.map_err(|error| error.within(&step.title))?;
                } else {
                    self.mark_start(&step);
                }
            }
            Ok(())
        }
        .boxed()
    }

    /// Returns what there is to say about a step that worked.
    async fn perform(&self, step: &Step, vars: &mut Vars) -> Result<String> {
        let began = self.mark_start(step);
        if let Some(cluster) = step.action.clusters().first() {
            let cluster = self.cluster(cluster)?;
            if cluster.kind_node().is_some_and(|node| node.power() == Power::Running) {
                cluster.load(&self.images.archives(&step.images)).await?;
            }
        }
        step.objects.iter().for_each(|object| self.events.redactor.learn(&object.0));
        if let Some(call) = Call::of(step, &self.plan, vars, &self.sandbox.id)? {
            return self.call(&step.action, call).await;
        }
        if step.action.is_fault() {
            return self.fault(&step.action).await.map(|()| String::new());
        }
        if !step.action.checks().is_empty() {
            return self.check(&step.action, began).await;
        }
        let api = |cluster: &str| self.cluster(cluster).map(|cluster| &cluster.api);
        match &step.action {
            Action::Apply(apply) => return writes::apply(api(&apply.cluster)?, &self.events, step).await,
            Action::Upload(upload) => return writes::apply(api(&upload.cluster)?, &self.events, step).await,
            Action::Patch(patch) => return writes::patch(api(&patch.cluster)?, &self.events, patch).await,
            Action::Delete(delete) => objects::delete(api(&delete.cluster)?, delete).await?,
            Action::Run(run) => return programs::run(self, run, step.body.dir()).await,
            Action::Helm(helm) => programs::helm(self, helm, step.body.dir()).await?,
            Action::Measure(measure) => self.start_measuring(measure).await?,
            Action::Approve(approve) => {
                let selection = format!(
                    "{} {} {:?}",
                    approve.cluster,
                    approve.object.0,
                    approve.filter.as_ref().map(|filter| &filter.text)
                );
                let cancel = tokio_util::sync::CancellationToken::new();
                if let Some(earlier) = lock(&self.progress).approvers.insert(selection, cancel.clone()) {
                    earlier.cancel();
                }
                let approving = objects::approve(api(&approve.cluster)?.clone(), approve.clone());
                self.spawn(async move { cancel.run_until_cancelled(approving).await.unwrap_or(Ok(())) });
            }
            Action::Save(save) => {
                vars.values.insert(save.name.clone(), objects::save(api(&save.cluster)?, save).await?);
            }
            Action::Kubeconfig(request) => {
                let kubeconfig = objects::kubeconfig(self.cluster(&request.cluster)?, request, &self.tokens).await?;
                self.events.redactor.learn_bytes(kubeconfig.as_bytes());
                vars.values.insert(request.name.clone(), kubeconfig.into());
            }
            Action::Repeat(repeat) => {
                for round in 0..repeat.times {
                    vars.values.extend(repeat.counter.clone().map(|counter| (counter, round.into())));
                    let result = self.inner_steps(&step.body.at("steps").elements(), vars).await;
                    result.map_err(|error| error.within(format!("round {round}")))?;
                }
            }
            // All that `load` does is name images, and those were loaded above.
            _ => {}
        }
        Ok(String::new())
    }

    async fn fault(&self, action: &Action) -> Result<()> {
        match action {
            Action::Destroy(name) => {
                self.check_health(false).await?;
                self.finish_measurements(Some(name)).await?;
                let nth =
                    *lock(&self.progress).destroyed.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
                self.collect_from(self.cluster(name)?, &format!("before-destroy-{nth}")).await;
                self.cluster(name)?.destroy().await
            }
            Action::Create(name) => self.create(self.cluster(name)?).await,
            Action::Stop(name) => self.cluster(name)?.stop().await,
            Action::Start(name) => self.cluster(name)?.start().await,
            Action::Outage(name) | Action::Restore(name) => {
                self.cluster(name)?.set_outage(matches!(action, Action::Outage(_))).await
            }
            Action::Partition([one, other]) | Action::Heal([one, other]) => {
                self.cluster(one)?.set_partition(self.cluster(other)?, matches!(action, Action::Partition(_))).await
            }
            Action::Rotate(rotate) => match rotate.ca {
                RotatedAuthority::Serving => self.cluster(&rotate.cluster)?.rotate_serving_ca().await,
                RotatedAuthority::Client => self.cluster(&rotate.cluster)?.rotate_client_ca().await,
            },
            Action::Kill(kill) => match self.cluster(&kill.cluster)?.kill(&kill.namespace, &kill.selector).await? {
                0 => Err(Error::Failed(format!("no running pod in {} matches {}", kill.namespace, kill.selector))),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    async fn check(&self, action: &Action, began: Timestamp) -> Result<String> {
        let checks: Vec<Check> = match action {
            Action::Judge(judge) => vec![Check::All(judge.symptom.clone()), Check::All(judge.healthy.clone())],
            other => other.checks().into_iter().cloned().collect(),
        };
        let mut monitor = Monitor::start(&checks, &self.scope(began))?;
        let result = match action {
            Action::Eventually(eventually) => {
                check::eventually(&mut monitor, eventually.within).await.map(|()| String::new())
            }
            Action::Holds(rule) | Action::Never(rule) => {
                check::throughout(&mut monitor, rule.span, matches!(action, Action::Holds(_)))
                    .await
                    .map(|()| String::new())
            }
            Action::Judge(judge) => self.judge(&mut monitor, judge).await,
            Action::Watch(watch) => {
                monitor.first_answers().await?;
                let (sightings, recording) = check::record(monitor);
                lock(&self.progress).watches.insert(watch.name.clone(), sightings);
                self.spawn(recording.map(Ok));
                return Ok(String::new());
            }
            _ => Ok(String::new()),
        };
        for (cluster, line) in monitor.matched_lines() {
            self.events.emit(Event::LogMatched { cluster: cluster.clone(), line: line.clone() });
        }
        result
    }

    async fn judge(&self, monitor: &mut Monitor, rules: &Judge) -> Result<String> {
        let (verdict, grounds) = check::judge(monitor, rules).await?;
        lock(&self.progress).verdicts.push((verdict, grounds.clone()));
        if verdict == Verdict::Inconclusive { Err(Error::Failed(grounds)) } else { Ok(grounds) }
    }

    async fn call(&self, action: &Action, mut call: Call) -> Result<String> {
        match action {
            Action::Import(import) => return self.import(import, call).await,
            Action::Fleet(fleet) if self.cluster(&fleet.hub)?.kind_node().is_none() => {
                lock(&self.progress).fleets_to_remove.push(call.clone());
            }
            _ => {}
        }
        self.inner_steps(&call.steps, &mut call.vars).await.map(|()| String::new())
    }

    async fn import(&self, import: &Import, mut call: Call) -> Result<String> {
        let Some(try_for) = import.try_for else {
            self.inner_steps(&call.steps, &mut call.vars).await?;
            let mut joined = self.join_monitor(&call)?;
            return check::eventually(&mut joined, JOIN_TIMEOUT)
                .await
                .map(|()| String::new())
                .map_err(|error| error.within("not joined"));
        };
        let deadline = Instant::now() + try_for.0;
        let mut applied = false;
        loop {
            // One application may be refused, by a namespace that is terminating for example; not all of them.
            let refusal = self.inner_steps(&call.steps, &mut call.vars).await.err();
            applied |= refusal.is_none();
            let mut joined = self.join_monitor(&call)?;
            let attempt_ends = deadline.min(Instant::now() + JOIN_ATTEMPT);
            joined.first_answers().await?;
            while joined.truth(0) != Some(true) && Instant::now() < attempt_ends {
                joined.advance().await?;
            }
            let is_joined = joined.truth(0) == Some(true);
            match refusal {
                Some(error @ (Error::Input(_) | Error::Environment(_))) => return Err(error),
                None if is_joined => return Ok("joined".into()),
                Some(error) if !applied && Instant::now() >= deadline => return Err(error),
                _ if Instant::now() >= deadline => {
                    return Ok(format!("not joined after {try_for}\n{}", joined.explain(0)));
                }
                _ => {}
            }
        }
    }

    fn join_monitor(&self, call: &Call) -> Result<Monitor> {
        let joined = call.joined()?.ok_or_else(|| Error::Input("the stack's `import` has no `joined`".into()))?;
        Monitor::start(&[joined], &self.scope(Timestamp::now()))
    }

    /// A kind hub goes with its fleet; an existing one has to be left as it was found.
    pub(super) async fn remove_fleets(&self) -> Result<()> {
        let fleets = std::mem::take(&mut lock(&self.progress).fleets_to_remove);
        let mut result = Ok(());
        for mut fleet in fleets {
            self.events.progress("removing the fleet from the existing hub".into());
            result = result.and(self.inner_steps(&fleet.cleanup, &mut fleet.vars).await);
        }
        result.map_err(|error| error.within("cannot remove the fleet"))
    }
}

/// The plan was valid, so a mistake now comes from a saved value: that is a failed step, not bad input.
fn parse(source: &Located, vars: &Vars) -> Result<Step> {
    Step::parse(source, vars).map_err(|error| Error::Failed(error.to_string()))
}
