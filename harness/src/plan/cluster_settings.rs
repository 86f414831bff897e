//! Reads a cluster's `workers`, `apiOnly`, `flags` and `featureGates`, with their params expanded.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::json;

use crate::error::Result;
use crate::json::as_text;
use crate::params::{ExpectedType, Vars};
use crate::spec::{ClusterSettings, ComponentFlags, KubernetesComponent, Located, ScalarText};

/// The cluster's keys override those of `preset`. Flags and feature gates are merged one by one.
pub fn read(cluster: &Located, vars: &Vars, preset: ClusterSettings) -> Result<ClusterSettings> {
    let mut settings = ClusterSettings {
        workers: value_of::<Option<_>>(&cluster.at("workers"), vars, ExpectedType::Typed)?.unwrap_or(preset.workers),
        api_only: preset.api_only || value_of(&cluster.at("apiOnly"), vars, ExpectedType::Typed)?,
        ..preset
    };
    if settings.api_only && cluster.value()["apiOnly"] == false {
        return Err(cluster.at("apiOnly").error("the cluster's preset is API-only; remove `apiOnly` or `preset`"));
    }
    settings.feature_gates.extend(feature_gates(&cluster.at("featureGates"), vars)?);
    if settings.api_only && settings.workers > 0 {
        return Err(cluster.at("workers").error("an API-only cluster has no nodes; remove `workers` or `apiOnly`"));
    }
    let flags = cluster.at("flags");
    let written: BTreeMap<KubernetesComponent, Option<BTreeMap<String, Option<ScalarText>>>> =
        value_of(&flags, vars, ExpectedType::Text)?;
    for (component, values) in written {
        let source = flags.at(as_text(&json!(component)));
        if settings.api_only && !component.runs_in_api_only_clusters() {
            return Err(source.error(format!("an API-only cluster has no {}", component.program())));
        }
        let mut checked = ComponentFlags::new();
        for (key, value) in values.unwrap_or_default() {
            let source = source.at(&key);
            let Some(ScalarText(value)) = value else {
                return Err(source.error(format!("`{key}` has no value; write `true` for a switch, or \"\"")));
            };
            let name = component.check_flag(&key, &value, settings.api_only).map_err(|cause| source.error(cause))?;
            if checked.insert(name.clone(), value).is_some() {
                return Err(source.error(format!("--{name} is set twice")));
            }
        }
        settings.flags.entry(component).or_default().extend(checked);
    }
    Ok(settings)
}

fn feature_gates(source: &Located, vars: &Vars) -> Result<BTreeMap<String, bool>> {
    let gates: BTreeMap<String, bool> = value_of(source, vars, ExpectedType::Typed)?;
    match gates.keys().find(|gate| gate.is_empty() || gate.contains([',', '=', ' '])) {
        Some(gate) => Err(source.at(gate).error(format!("`{gate}` is not the name of a feature gate"))),
        None => Ok(gates),
    }
}

/// A key that is left out, or that has no value, gives the default.
fn value_of<T: DeserializeOwned + Default>(source: &Located, vars: &Vars, expected: ExpectedType) -> Result<T> {
    let value: Option<T> = source.decode(vars.expander().expand_as(source, expected)?)?;
    Ok(value.unwrap_or_default())
}
