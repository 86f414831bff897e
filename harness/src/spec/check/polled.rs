//! What the checks that poll have in common: `exec`, `http`, `metric`, `usage` and `requests`.

use std::sync::Arc;
use std::time::Duration;

use super::form::CheckOptions;
use super::{
    Check, CheckSyntaxError, ClusterQuery, Count, ExecProbe, HttpProbe, MetricProbe, RequestsProbe, UsageProbe,
};
use crate::expr::Expr;
use crate::shape::{NumberRules, Shape, TextRules};
use crate::spec::{LabelSelector, Span, names};

/// The keys that may stand beside a check that polls.
pub(super) const OPTIONS: &[&str] = &["cluster", "count", "where"];
const MIN_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct PolledQuery {
    pub probe: Probe,
    pub filter: Option<Expr>,
    /// How many pods or requests must match. `None` if only `where` decides a check on requests.
    pub count: Option<Count>,
    /// Whether it reads a secret, so that no message may show what it has read.
    pub is_secret: bool,
}

/// What is read in each poll.
#[derive(Clone, Debug)]
pub enum Probe {
    Exec(ExecProbe),
    Http(HttpProbe),
    Metric(MetricProbe),
    Usage(UsageProbe),
    Requests(RequestsProbe),
}

impl Probe {
    /// `default_filter` applies if the check has no `where`.
    pub(super) fn into_check(
        self,
        options: &CheckOptions,
        default_filter: Option<&str>,
    ) -> Result<Check, CheckSyntaxError> {
        if self.period().0 < MIN_PERIOD {
            return Err(CheckSyntaxError::Invalid("`period` must be at least 100ms"));
        }
        if let Some((namespace, selector)) = self.pods() {
            names::namespace(namespace)?;
            selector.map(LabelSelector::parse).transpose()?;
        }
        let default_filter = || Some(Expr::parse(default_filter?).expect("the default is valid CEL"));
        let filter = options.filter.clone().or_else(default_filter).map(|filter| filter.over(self.variable()));
        let is_counted = options.has_count || filter.is_none() || !matches!(self, Self::Requests(_));
        let count = is_counted.then_some(options.count);
        options.on_cluster(ClusterQuery::Polled(Box::new(PolledQuery { probe: self, filter, count, is_secret: false })))
    }

    /// The name by which `where` refers to what was read.
    pub fn variable(&self) -> &'static str {
        match self {
            Self::Exec(_) => "result",
            Self::Http(_) => "response",
            Self::Metric(_) => "metric",
            Self::Usage(_) => "usage",
            Self::Requests(_) => "requests",
        }
    }

    /// The type of [that variable](Self::variable).
    pub fn shape(&self) -> Arc<Shape> {
        let integer = || Shape::Number(NumberRules { is_integer: true, ..NumberRules::default() });
        let number = || Shape::Number(NumberRules::default());
        let text = || Shape::Text(TextRules::default());
        Arc::new(match self {
            Self::Exec(_) => Shape::record([("stdout", text()), ("stderr", text()), ("exitCode", integer())]),
            Self::Http(_) => {
                Shape::record([("status", integer()), ("headers", Shape::Map(text().into())), ("body", text())])
            }
            Self::Metric(_) => Shape::record([("value", number()), ("growth", number())]),
            Self::Usage(_) => Shape::record([
                ("memory", Shape::Quantity),
                ("memoryGrowth", Shape::Quantity),
                ("cpu", Shape::Quantity),
                ("cpuSeconds", number()),
            ]),
            Self::Requests(_) => Shape::record([
                ("count", integer()),
                ("rate", number()),
                ("latency", number()),
                ("openWatches", integer()),
            ]),
        })
    }

    pub fn period(&self) -> Span {
        match self {
            Self::Exec(ExecProbe { period, .. })
            | Self::Http(HttpProbe { period, .. })
            | Self::Metric(MetricProbe { period, .. })
            | Self::Usage(UsageProbe { period, .. })
            | Self::Requests(RequestsProbe { period, .. }) => *period,
        }
    }

    pub fn since(&self) -> Option<&String> {
        match self {
            Self::Metric(MetricProbe { since, .. })
            | Self::Usage(UsageProbe { since, .. })
            | Self::Requests(RequestsProbe { since, .. }) => since.as_ref(),
            Self::Exec(_) | Self::Http(_) => None,
        }
    }

    /// See [`ClusterQuery::pods`].
    pub fn pods(&self) -> Option<(&str, Option<&str>)> {
        match self {
            Self::Exec(ExecProbe { namespace, selector, .. }) | Self::Usage(UsageProbe { namespace, selector, .. }) => {
                Some((namespace, Some(selector)))
            }
            Self::Http(HttpProbe { namespace, selector, .. })
            | Self::Metric(MetricProbe { namespace, selector, .. }) => Some((namespace, selector.as_deref())),
            Self::Requests(_) => None,
        }
    }

    /// Whether it reads files of a node, which an existing cluster does not allow.
    pub fn needs_kind_cluster(&self) -> bool {
        matches!(self, Self::Usage(_) | Self::Requests(_))
    }

    /// Whether it runs a command or sends a request that may change a process or its files.
    pub fn may_write(&self) -> bool {
        match self {
            Self::Exec(_) => true,
            Self::Http(http) => !["GET", "HEAD"].contains(&http.method.as_str()),
            Self::Metric(_) | Self::Usage(_) | Self::Requests(_) => false,
        }
    }

    /// What it sends to a pod, which may include secrets.
    pub fn sent(&self) -> serde_json::Value {
        match self {
            Self::Exec(exec) => exec.command.iter().map(|word| word.0.as_str()).collect(),
            Self::Http(http) => http.sent(),
            Self::Metric(metric) => metric.request().sent(),
            Self::Usage(_) | Self::Requests(_) => serde_json::Value::Null,
        }
    }
}

impl std::fmt::Display for Probe {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Exec(exec) => write!(out, "exec of {} in {}", exec.command[0].0, exec.selector),
            Self::Http(http) => write!(out, "{} {} from {}", http.method, http.path, http.target()),
            Self::Metric(metric) => write!(out, "metric {} of {}", metric.series(), metric.request().target()),
            Self::Usage(usage) => write!(out, "usage of {}", usage.selector),
            Self::Requests(requests) => requests.fmt(out),
        }
    }
}
