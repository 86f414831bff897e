//! Checks that the remote Helm charts of a plan exist, so that a wrong name or version fails before any cluster boots.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::checkpoints;
use crate::actions::RemoteChart;
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::plan::Plan;

/// The charts that this process has found. Repeats and the trials of a search do not ask for them again.
static FOUND: Mutex<BTreeSet<RemoteChart>> = Mutex::new(BTreeSet::new());

pub async fn check_charts(plan: &Plan) -> Result<()> {
    let options = &plan.inputs.options;
    // Such a run may skip the step, so it has to work while the chart's server is unreachable.
    let may_skip_steps = options.reuse.is_some() || checkpoints::are_used_by(plan);
    for (chart, place) in &plan.needs.charts.to_check {
        if lock(&FOUND).contains(chart) {
            continue;
        }
        let dir = tempfile::tempdir().environment("cannot create a directory for helm")?;
        match chart.pull(dir.path(), options.offline).await.map_err(Error::from) {
            Ok(_) => lock(&FOUND).insert(chart.clone()),
            Err(Error::Environment(_)) if may_skip_steps => continue,
            Err(error) => return Err(error.within(place)),
        };
    }
    Ok(())
}
