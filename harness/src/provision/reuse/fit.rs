//! Checks that kept clusters are in the state in which a file would have left them before one of its steps.

use serde_json::json;

use crate::actions::Changes;
use crate::cluster::Environment;
use crate::cluster::faults::Faults;
use crate::error::Error;
use crate::events::StepId;
use crate::executor::{CompletedStep, StepHistory};
use crate::host_inputs::Fingerprint;
use crate::plan::{Plan, TopLevelStep};
use crate::spec::{ClusterSettings, Provider, Topology};

/// Why kept clusters do not fit a file.
#[derive(Debug, thiserror::Error)]
pub enum ReuseMismatch {
    #[error("step `{title}` ({place}) {reason}. Use --from {id}")]
    Step {
        title: String,
        place: String,
        id: StepId,
        #[source]
        reason: Box<CannotSkip>,
    },
    #[error("the kept clusters are {kept}, but that step expects {expected}{}", advice(*nearest))]
    Topology { kept: String, expected: String, nearest: Option<usize> },
    #[error("the kept clusters have {kept}, but that step expects {expected}{}", advice(*nearest))]
    Faults { kept: String, expected: String, nearest: Option<usize> },
    #[error("the kept clusters were booted from {0}, and not from that --node-image")]
    NodeImage(String),
    #[error("the kept clusters were not booted with that --allow-pulls")]
    AllowPulls,
    #[error("--rewind cannot undo changes to {0}, which is an existing cluster")]
    Existing(String),
    #[error("image {key} has changed, but cannot be replaced: {cluster} is an existing cluster, or is down")]
    ImageSwap { key: String, cluster: String },
}

#[derive(Debug, thiserror::Error)]
pub enum CannotSkip {
    #[error("has not passed on them")]
    NeverPassed,
    #[error("is not the `{0}` that ran on them: the step, a param or a file differs")]
    Differs(String),
    #[error("cannot be skipped, because its inputs are unknown ({0})")]
    UnknownInputs(String),
    #[error("cannot be skipped: {0}")]
    Unreadable(#[from] Error),
    #[error("depends on {0}, which has changed")]
    InputChanged(String),
}

fn advice(nearest: Option<usize>) -> String {
    nearest.map(|number| format!(". The nearest that fits is --from {number}")).unwrap_or_default()
}

/// Pairs the first `skipped` steps with the completed ones in `history`. Any later completed steps become leftovers.
pub fn align(history: &mut StepHistory, plan: &Plan, skipped: usize) -> Result<(), ReuseMismatch> {
    let mut count = 0;
    for step in &plan.steps[..skipped] {
        let fits = if step.inputs.changes == Changes::Nothing {
            check_inputs_are_known(step)
        } else {
            count += 1;
            pair(step, history.steps.get_mut(count - 1))
        };
        fits.map_err(|reason| ReuseMismatch::Step {
            title: step.title.clone(),
            place: step.source.place(),
            id: step.id.clone(),
            reason: Box::new(reason),
        })?;
    }
    history.truncate(count);
    Ok(())
}

fn pair(step: &TopLevelStep, completed: Option<&mut CompletedStep>) -> Result<(), CannotSkip> {
    let completed = completed.ok_or(CannotSkip::NeverPassed)?;
    if completed.effect_hash != step.inputs.effect_hash() {
        return Err(CannotSkip::Differs(completed.title.clone()));
    }
    check_inputs_are_known(step)?;
    if let Some(input) = completed.host.difference(&Fingerprint::of(&step.inputs.host)?) {
        return Err(CannotSkip::InputChanged(input.into()));
    }
    completed.number = step.id.top();
    Ok(())
}

fn check_inputs_are_known(step: &TopLevelStep) -> Result<(), CannotSkip> {
    step.inputs.unknown.clone().map_or(Ok(()), |advice| Err(CannotSkip::UnknownInputs(advice)))
}

/// Checks what running a step again cannot undo: which clusters there are, their versions, and their faults.
pub fn check_state(env: &Environment, plan: &Plan, skipped: usize) -> Result<(), ReuseMismatch> {
    let (topology, faults, first) = (env.topology(), env.active_faults(), &plan.steps[skipped]);
    let fitting = plan.steps.iter().filter(|step| step.topology_before == topology && step.faults_before == faults);
    let nearest = fitting.map(|step| step.id.top()).min_by_key(|number| number.abs_diff(first.id.top()));
    if first.topology_before != topology {
        Err(ReuseMismatch::Topology {
            kept: describe_topology(&topology),
            expected: describe_topology(&first.topology_before),
            nearest,
        })
    } else if first.faults_before != faults {
        Err(ReuseMismatch::Faults {
            kept: describe_faults(&faults),
            expected: describe_faults(&first.faults_before),
            nearest,
        })
    } else {
        check_flags(env, plan)
    }
}

/// Checks that the clusters are those of the file, whatever their versions and faults are now, and that they are the run's.
pub fn check_rewindable(env: &Environment, plan: &Plan) -> Result<(), ReuseMismatch> {
    let (kept, expected) = (env.topology(), &plan.inputs.topology);
    if let Some((name, _)) = kept.iter().find(|(_, provider)| provider.settings().is_none()) {
        return Err(ReuseMismatch::Existing(name.clone()));
    }
    let is_expected = |(name, provider): (&String, &Provider)| {
        expected.get(name).map(Provider::settings) == Some(provider.settings())
    };
    if kept.len() != expected.len() || !kept.iter().all(is_expected) {
        let (kept, expected) = (describe_topology(&kept), describe_topology(expected));
        return Err(ReuseMismatch::Topology { kept, expected, nearest: None });
    }
    check_flags(env, plan)
}

fn check_flags(env: &Environment, plan: &Plan) -> Result<(), ReuseMismatch> {
    let options = &plan.inputs.options;
    for node in env.clusters().flat_map(|cluster| cluster.nodes()) {
        let image = node.image();
        if options.chosen_node_image(image.kubernetes).is_some_and(|flag| flag != image.image.reference) {
            return Err(ReuseMismatch::NodeImage(image.image.reference));
        }
        if !options.pulls_from.is_empty() && options.pulls_from != node.run_network.network.pulls_from {
            return Err(ReuseMismatch::AllowPulls);
        }
    }
    Ok(())
}

fn describe_topology(topology: &Topology) -> String {
    let one = |(name, provider): (&String, &Provider)| match provider {
        Provider::Kind { kubernetes, settings } => {
            let version = kubernetes.map(|version| format!(" on {version}")).unwrap_or_default();
            let is_plain = *settings == ClusterSettings::default();
            let settings = if is_plain { String::new() } else { format!(" with {}", json!(settings)).replace('"', "") };
            format!("{name}{version}{settings}")
        }
        Provider::Existing { kubeconfig } => format!("{name} through {}", kubeconfig.display()),
    };
    format!("[{}]", topology.iter().map(one).collect::<Vec<_>>().join(", "))
}

fn describe_faults(faults: &Faults) -> String {
    if *faults == Faults::default() { "no fault".into() } else { json!(faults).to_string().replace('"', "") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Options;
    use crate::spec::Scenario;

    #[test]
    fn a_measure_may_be_skipped_only_without_budgets() {
        let dir = tempfile::tempdir().unwrap();
        let skip = |budgets: &str| {
            let (file, measure) = (dir.path().join("s.yaml"), format!("as: m, cluster: main, budgets: [{budgets}]"));
            std::fs::write(&file, format!("{{name: s, clusters: {{main: {{}}}}, steps: [measure: {{{measure}}}]}}"))
                .unwrap();
            let plans = Plan::of(&Scenario::find(&file).unwrap(), &Options::new()).unwrap();
            align(&mut StepHistory::default(), &plans[0], 1)
        };
        skip("").unwrap();
        assert!(skip("p99: 1s").unwrap_err().to_string().contains("its budgets would not be checked"));
    }
}
