//! The list of the forms in which a check can be written, and the keys that may stand beside a form's own key.

use schemars::JsonSchema;
use serde::Deserialize;

use super::count::WrittenCount;
use super::{Check, CheckSyntaxError, ClusterQuery, Count};
use crate::expr::Expr;
use crate::spec::Span;

/// The value under a form's key.
pub trait CheckForm {
    /// The keys that may stand beside it, such as `cluster` and `count`.
    const OPTIONS: &[&str];
    /// Whether the value is a Kubernetes object. A numeric param then becomes text in fields such as labels.
    const IS_OBJECT: bool;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError>;
}

pub struct CheckOptions {
    cluster: Option<String>,
    pub count: Count,
    pub has_count: bool,
    pub filter: Option<Expr>,
    pub recent: Option<Span>,
    pub namespace: Option<String>,
    pub selector: Option<String>,
    pub condition: Option<String>,
    pub as_written: bool,
}

impl CheckOptions {
    pub fn on_cluster(&self, query: ClusterQuery) -> Result<Check, CheckSyntaxError> {
        let cluster = self.cluster.clone().ok_or(CheckSyntaxError::MissingCluster)?;
        let (as_written, has_condition_key) = (self.as_written, self.condition.is_some());
        Ok(Check::On { cluster, form: Box::new(query), as_written, has_condition_key })
    }
}

/// Declares `WrittenCheck` with a field for each form. One struct lets serde report an unknown key with its line.
macro_rules! forms {
    ($($(#[$description:meta])* $key:ident: $form:ty,)*) => {
        /// Each form's key, with its options.
        const FORMS: &[(&str, &[&str])] = &[$((stringify!($key), <$form>::OPTIONS)),*];

        /// Whether `key` is that of a form whose value is a Kubernetes object.
        pub fn is_object_form(key: &str) -> bool {
            $((key == stringify!($key) && <$form>::IS_OBJECT))||*
        }

        /// A statement about the clusters. It has exactly one key that gives its form, such as `object` or `log`.
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(super) struct WrittenCheck {
            cluster: Option<String>,
            $($(#[$description])* $key: Option<$form>,)*
            count: Option<WrittenCount>,
            /// A CEL expression that must be true for a match. It reads `object`, or the variable of a check that polls.
            #[serde(rename = "where")]
            filter: Option<Expr>,
            /// Counts only the objects that started to match at most this long ago.
            recent: Option<Span>,
            /// With the short form `KIND/NAME`: the namespace of the objects.
            namespace: Option<String>,
            /// With the short form: the labels of the objects, as in `app=web,tier=front`.
            selector: Option<String>,
            /// A condition that the object must have, as in `Available` or `Available=False`.
            condition: Option<String>,
            /// Confirms that the check is intended as written, even though it looks like a mistake.
            #[serde(default, rename = "asWritten")]
            as_written: bool,
        }

        impl TryFrom<WrittenCheck> for Check {
            type Error = CheckSyntaxError;

            fn try_from(written: WrittenCheck) -> Result<Self, Self::Error> {
                let given = written.given_options();
                let WrittenCheck {
                    cluster, count, filter, recent, namespace, selector, condition, as_written, $($key),*
                } = written;
                let has_count = count.is_some();
                let count = count.map_or(Ok(Count::SOME), Count::try_from)?;
                let options = CheckOptions {
                    cluster, count, has_count, filter, recent, namespace, selector, condition, as_written,
                };
                let mut checks = [$($key.map(|form| build(form, &given, &options))),*].into_iter().flatten();
                match (checks.next(), checks.next()) {
                    (Some(only), None) => only,
                    _ => Err(CheckSyntaxError::NotExactlyOneForm { forms: list_forms(|_| true) }),
                }
            }
        }
    };
}

forms! {
    /// At least one object matches.
    object: super::object::ObjectForm,
    /// No object matches.
    absent: super::absent::AbsentForm,
    /// At least one object is selected, and every selected object matches.
    every: super::every::EveryForm,
    /// A log line of a selected pod matches.
    log: super::log::LogQuery,
    /// A command in a selected pod gives a matching `result`. By default, it has to exit with 0.
    exec: super::exec::ExecProbe,
    /// A selected pod gives a matching `response`. By default, its status has to be 2xx.
    http: super::http::HttpProbe,
    /// A selected pod exposes a matching Prometheus `metric`.
    metric: super::metric::MetricProbe,
    /// A selected pod has a matching `usage` of memory and CPU.
    usage: super::usage::UsageProbe,
    /// A client has sent matching `requests` to the API server.
    requests: super::requests::RequestsProbe,
    /// The `watch` step with this name has fired.
    seen: super::seen::SeenForm,
    /// At least one of these checks is true.
    any: super::group::AnyForm,
    /// All of these checks are true at the same time.
    all: super::group::AllForm,
    /// This check is false. If it is unknown, so is its negation.
    not: super::group::NotForm,
}

impl WrittenCheck {
    fn given_options(&self) -> Vec<&'static str> {
        let options = [
            ("count", self.count.is_some()),
            ("where", self.filter.is_some()),
            ("recent", self.recent.is_some()),
            ("namespace", self.namespace.is_some()),
            ("selector", self.selector.is_some()),
            ("condition", self.condition.is_some()),
            ("cluster", self.cluster.is_some()),
        ];
        options.into_iter().filter_map(|(key, is_given)| is_given.then_some(key)).collect()
    }
}

fn build<F: CheckForm>(form: F, given: &[&'static str], options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
    match given.iter().find(|key| !F::OPTIONS.contains(key)) {
        Some(key) => Err(CheckSyntaxError::UnexpectedKey { key, forms: list_forms(|options| options.contains(key)) }),
        None => form.into_check(options),
    }
}

/// The keys of the forms whose options pass `include`, as in "`a`, `b` or `c`".
fn list_forms(include: impl Fn(&[&str]) -> bool) -> String {
    let keys: Vec<String> =
        FORMS.iter().filter(|(_, options)| include(options)).map(|(key, _)| format!("`{key}`")).collect();
    match keys.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => keys.concat(),
    }
}
