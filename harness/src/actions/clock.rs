//! `clock` shifts the wall clock of some pods, and `resetClock` gives them the real time again.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Action, ClusterChange, Effects, Output};
use crate::cluster::faults::{ClockShift, Fault, SelectedPods};
use crate::error::Result;
use crate::json::as_text;
use crate::params::Validator;
use crate::runtime::StepContext;
use crate::spec::Capability;

/// Larger shifts would leave the range of some programs' time types.
const MAX_SECONDS: i64 = 50 * 365 * 24 * 3600;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShiftClock {
    cluster: String,
    namespace: String,
    /// The pods' labels, such as `app=agent,tier=edge`.
    selector: String,
    /// How far the clock is ahead, such as `10m` or `30d`, or behind, such as `-10m`.
    by: ClockOffset,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResetClock {
    cluster: String,
    namespace: String,
    /// The selector that `clock` was given.
    selector: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "String")]
struct ClockOffset {
    seconds: i64,
    written: String,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a clock offset; write whole seconds from 1s to 50y, like 90s, 30d or -1h30m")]
struct InvalidOffset(String);

impl TryFrom<Value> for ClockOffset {
    type Error = InvalidOffset;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let written = as_text(&value);
        let (sign, amount) = match written.strip_prefix('-') {
            Some(amount) => (-1, amount),
            None => (1, written.trim_start_matches('+')),
        };
        let whole = humantime::parse_duration(amount).ok().filter(|amount| amount.subsec_nanos() == 0);
        match whole.and_then(|amount| i64::try_from(amount.as_secs()).ok()) {
            Some(seconds @ 1..=MAX_SECONDS) => Ok(Self { seconds: sign * seconds, written }),
            _ => Err(InvalidOffset(written)),
        }
    }
}

fn shift(cluster: &str, namespace: &str, selector: &str, seconds: i64) -> ClockShift {
    ClockShift {
        pods: SelectedPods { cluster: cluster.into(), namespace: namespace.into(), selector: selector.into() },
        seconds,
    }
}

fn effects(cluster: &str, change: ClusterChange) -> Effects {
    Effects { capability: Some(Capability::Pods), ..Effects::fault(vec![change]).on([cluster]) }
}

impl ShiftClock {
    fn shift(&self) -> ClockShift {
        shift(&self.cluster, &self.namespace, &self.selector, self.by.seconds)
    }
}

#[async_trait]
impl Action for ShiftClock {
    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        self.shift().pods.containerd_filter().map(drop).map_err(|cause| validator.error(cause))
    }

    fn subject(&self) -> String {
        format!("{} on {} by {}", self.selector, self.cluster, self.by.written)
    }

    fn effects(&self) -> Effects {
        effects(&self.cluster, ClusterChange::Inject(self.shift().into()))
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        step.env().inject(&self.shift().into()).await?;
        Ok(Output::default())
    }
}

impl ResetClock {
    fn fault(&self) -> Fault {
        shift(&self.cluster, &self.namespace, &self.selector, 0).into()
    }
}

#[async_trait]
impl Action for ResetClock {
    fn subject(&self) -> String {
        format!("{} on {}", self.selector, self.cluster)
    }

    fn effects(&self) -> Effects {
        effects(&self.cluster, ClusterChange::Lift(self.fault()))
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        step.env().lift(&self.fault()).await?;
        Ok(Output::default())
    }
}
