//! Carries out steps: the flow of control here, the work itself in the modules beside it.

use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::script::Script;
use super::{World, objects, programs, writes};
use crate::env::Power;
use crate::error::{Error, Result};
use crate::events::{Event, Status};
use crate::host::lock;
use crate::plan::{Call, Step, Vars};
use crate::spec::{Action, Delete, Located, RotatedAuthority};

impl World {
    /// One of the scenario's own steps. Those inside it, a repeat's or a stack's, are not reported one by one.
    pub async fn step(&self, source: &Located, vars: &mut Vars) -> Result<()> {
        let step = parse(source, vars)?;
        let name = step.title.clone();
        if !step.enabled {
            self.mark_start(&step, &self.script, vars).await;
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
        let result = self.perform(&step, &self.script, vars).await.map_err(|error| self.with_context(error));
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

    async fn mark_start(&self, step: &Step, script: &Script, vars: &Vars) {
        if let Some(name) = &step.name {
            self.observer.mark(name, script.logs_since(name, vars), &script.followers).await;
        }
    }

    pub(super) fn inner_steps<'a>(
        &'a self,
        sources: &'a [Located],
        script: &'a Script,
        vars: &'a mut Vars,
    ) -> BoxFuture<'a, Result<()>> {
        async move {
            for source in sources {
                let step = parse(source, vars)?;
                if step.enabled {
                    self.perform(&step, script, vars).await.map_err(|error| error.within(&step.title))?;
                } else {
                    self.mark_start(&step, script, vars).await;
                }
            }
            Ok(())
        }
        .boxed()
    }

    /// Returns what there is to say about a step that worked.
    async fn perform(&self, step: &Step, script: &Script, vars: &mut Vars) -> Result<String> {
        self.mark_start(step, script, vars).await;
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
            return self.check(&step.action, script).await;
        }
        let vantage = |cluster: &str| self.observer.vantage(cluster);
        match &step.action {
            Action::Apply(apply) => return writes::apply(&*vantage(&apply.cluster)?, &self.events, step).await,
            Action::Upload(upload) => return writes::apply(&*vantage(&upload.cluster)?, &self.events, step).await,
            Action::Patch(patch) => return writes::patch(&*vantage(&patch.cluster)?, &self.events, patch).await,
            Action::Delete(delete) => self.delete(delete, script).await?,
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
                let approving = objects::approve(vantage(&approve.cluster)?, approve.clone());
                self.spawn(async move { cancel.run_until_cancelled(approving).await.unwrap_or(Ok(())) });
            }
            Action::Save(save) => {
                vars.values.insert(save.name.clone(), objects::save(&vantage(&save.cluster)?, save).await?);
            }
            Action::Kubeconfig(request) => {
                let kubeconfig = objects::kubeconfig(self.cluster(&request.cluster)?, request, &self.tokens).await?;
                self.events.redactor.learn_bytes(kubeconfig.as_bytes());
                vars.values.insert(request.name.clone(), kubeconfig.into());
            }
            Action::Repeat(repeat) => {
                for round in 0..repeat.times {
                    vars.values.extend(repeat.counter.clone().map(|counter| (counter, round.into())));
                    let result = self.inner_steps(&step.body.at("steps").elements(), script, vars).await;
                    result.map_err(|error| error.within(format!("round {round}")))?;
                }
            }
            // All that `load` does is name images, and those were loaded above.
            _ => {}
        }
        Ok(String::new())
    }

    async fn delete(&self, delete: &Delete, script: &Script) -> Result<()> {
        let deleted = objects::delete(&self.observer.vantage(&delete.cluster)?, delete).await?;
        if deleted.is_empty() && !delete.if_present && script.is_scenario {
            let Delete { object, cluster, .. } = delete;
            self.events
                .warn(format!("delete {object} on {cluster}: it matched nothing (`ifPresent: true` allows that)"));
        }
        let note = self.observer.census_taker(&delete.cluster);
        deleted.iter().for_each(|object| note(object));
        Ok(())
    }

    async fn fault(&self, action: &Action) -> Result<()> {
        match action {
            Action::Destroy(name) => {
                self.check_health(true).await?;
                self.finish_measurements(Some(name)).await?;
                let nth =
                    *lock(&self.progress).destroyed.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
                self.collect_from(self.cluster(name)?, &format!("before-destroy-{nth}")).await;
                self.observer.before_shutdown(name).await;
                self.cluster(name)?.destroy().await
            }
            Action::Create(name) => self.create(self.cluster(name)?).await,
            Action::Stop(name) => {
                self.check_health(true).await?;
                self.observer.before_shutdown(name).await;
                self.cluster(name)?.stop().await
            }
            Action::Start(name) => self.cluster(name)?.start().await,
            Action::Outage(name) | Action::Restore(name) => {
                self.cluster(name)?.set_outage(matches!(action, Action::Outage(_))).await
            }
            Action::Partition([one, other]) | Action::Heal([one, other]) => {
                self.cluster(one)?.set_partition(self.cluster(other)?, matches!(action, Action::Partition(_))).await
            }
            Action::Rotate(rotate) => {
                self.observer.before_shutdown(&rotate.cluster).await;
                match rotate.ca {
                    RotatedAuthority::Serving => self.cluster(&rotate.cluster)?.rotate_serving_ca().await,
                    RotatedAuthority::Client => self.cluster(&rotate.cluster)?.rotate_client_ca().await,
                }
            }
            Action::Kill(kill) => match self.cluster(&kill.cluster)?.kill(&kill.namespace, &kill.selector).await? {
                0 => Err(Error::Failed(format!("no running pod in {} matches {}", kill.namespace, kill.selector))),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    async fn call(&self, action: &Action, mut call: Call) -> Result<String> {
        match action {
            Action::Import(import) => return self.import(import, call).await,
            Action::Fleet(fleet) if self.cluster(&fleet.hub)?.kind_node().is_none() => {
                lock(&self.progress).fleets_to_remove.push(call.clone());
            }
            _ => {}
        }
        self.inner_steps(&call.steps, &Script::of_stack(&call.steps), &mut call.vars).await.map(|()| String::new())
    }

    /// A kind hub goes with its fleet; an existing one has to be left as it was found.
    pub(super) async fn remove_fleets(&self) -> Result<()> {
        let fleets = std::mem::take(&mut lock(&self.progress).fleets_to_remove);
        let mut result = Ok(());
        for mut fleet in fleets {
            self.events.progress("removing the fleet from the existing hub".into());
            let script = Script::of_stack(&fleet.cleanup);
            result = result.and(self.inner_steps(&fleet.cleanup, &script, &mut fleet.vars).await);
        }
        result.map_err(|error| error.within("cannot remove the fleet"))
    }
}

/// The plan was valid, so a mistake now comes from a saved value: that is a failed step, not bad input.
fn parse(source: &Located, vars: &Vars) -> Result<Step> {
    Step::parse(source, vars).map_err(|error| Error::Failed(error.to_string()))
}
