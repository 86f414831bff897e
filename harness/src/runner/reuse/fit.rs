//! Whether kept clusters are as a file would have left them before one of its steps.

use serde_json::json;

use super::past::{Past, Played};
use crate::env::Environment;
use crate::env::faults::Faults;
use crate::plan::{Leaves, Outline, Plan};
use crate::runner::Fingerprint;
use crate::spec::{Provider, Topology};

/// The index of the step that `--from` names.
pub fn find_step(plan: &Plan, from: &str) -> Result<usize, String> {
    let index = plan.find_step(from)?;
    if plan.needs.has_judge && !plan.outlines[index..].iter().any(|outline| outline.has_judge) {
        return Err("that is after the last judge, so there would be no verdict".into());
    }
    Ok(index)
}

/// Pairs the steps before `from` with those that were played, and goes back behind the others.
pub fn align(past: &mut Past, plan: &Plan, from: usize) -> Result<(), String> {
    let mut count = 0;
    for (step, outline) in plan.steps.iter().zip(&plan.outlines).take(from) {
        if outline.leaves == Leaves::Nothing {
            continue;
        }
        let (title, place, id) = (&step.title, step.source.place(), &step.id);
        match past.steps.get_mut(count) {
            Some(played) if played.trace == outline.trace => {
                check_host_inputs(played, outline)
                    .map_err(|cause| format!("step `{title}` ({place}) {cause}. Use --from {id}"))?;
                played.number = id.top();
            }
            Some(played) => {
                return Err(format!(
                    "step `{title}` ({place}) is not the `{}` that they have had: it, a param or a file differs. Use --from {id}",
                    played.title
                ));
            }
            None => return Err(format!("step `{title}` ({place}) has not passed on them. Use --from {id}")),
        }
        count += 1;
    }
    past.go_back(count);
    Ok(())
}

fn check_host_inputs(played: &Played, outline: &Outline) -> Result<(), String> {
    if let Some(advice) = &outline.host.unknown {
        return Err(format!("cannot be skipped, because its inputs are unknown ({advice})"));
    }
    let now = Fingerprint::of(&outline.host).map_err(|error| format!("cannot be skipped: {error}"))?;
    played.host.difference(&now).map_or(Ok(()), |input| Err(format!("depends on {input}, which has changed")))
}

/// What no step can undo by being played again: the clusters themselves, their versions and their faults.
pub fn check_state(env: &Environment, plan: &Plan, from: usize) -> Result<(), String> {
    let (topology, faults) = (env.topology(), env.active_faults());
    let Outline { topology_before, faults_before, .. } = &plan.outlines[from];
    let difference = if *topology_before != topology {
        format!("they are {}, and that step comes to {}", describe(&topology), describe(topology_before))
    } else if *faults_before != faults {
        format!("they have {}, and that step comes to {}", list(&faults), list(faults_before))
    } else {
        return check_flags(env, plan);
    };
    let fits = |outline: &Outline| outline.topology_before == topology && outline.faults_before == faults;
    let fitting = (0..plan.outlines.len()).filter(|index| fits(&plan.outlines[*index]));
    match fitting.min_by_key(|index| index.abs_diff(from)) {
        Some(nearest) => Err(format!("{difference}. The nearest that fits is --from {}", nearest + 1)),
        None => Err(difference),
    }
}

fn check_flags(env: &Environment, plan: &Plan) -> Result<(), String> {
    let options = &plan.basis.options;
    for node in env.clusters().filter_map(|cluster| cluster.kind_node()) {
        let image = node.image();
        if image.kubernetes.is_none() && options.node_image.as_ref().is_some_and(|flag| *flag != image.image.reference)
        {
            return Err(format!("they were booted from {}, and not from that --node-image", image.image.reference));
        }
        if !options.pulls_from.is_empty() && options.pulls_from != node.site.network.pulls_from {
            return Err("they were not booted with that --allow-pulls".into());
        }
    }
    Ok(())
}

fn describe(topology: &Topology) -> String {
    let one = |(name, provider): (&String, &Provider)| match provider {
        Provider::Kind { kubernetes: None } => name.clone(),
        Provider::Kind { kubernetes: Some(version) } => format!("{name} on {version}"),
        Provider::Existing { kubeconfig } => format!("{name} through {}", kubeconfig.display()),
    };
    format!("[{}]", topology.iter().map(one).collect::<Vec<_>>().join(", "))
}

fn list(faults: &Faults) -> String {
    if *faults == Faults::default() { "no fault".into() } else { json!(faults).to_string().replace('"', "") }
}
