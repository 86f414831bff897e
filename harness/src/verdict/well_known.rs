//! Lists the values that Kubernetes uses in some fields whose schema allows any string.

use super::likely_mistakes::Hint;
use crate::expr::ComparedLiteral;
use crate::spec::Selection;
use crate::typo::is_typo;

const WAITING_REASONS: &[&str] = &[
    "ContainerCreating",
    "PodInitializing",
    "CrashLoopBackOff",
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "PreCreateHookError",
    "PreStartHookError",
    "PostStartHookError",
    "ContainerStatusUnknown",
];
const TERMINATED_REASONS: &[&str] = &[
    "Completed",
    "Error",
    "OOMKilled",
    "StartError",
    "ContainerCannotRun",
    "DeadlineExceeded",
    "ContainerStatusUnknown",
    "Unknown",
];
const DEPLOYMENT_REASONS: &[&str] = &[
    "MinimumReplicasAvailable",
    "MinimumReplicasUnavailable",
    "NewReplicaSetAvailable",
    "NewReplicaSetCreated",
    "FoundNewReplicaSet",
    "ReplicaSetUpdated",
    "ReplicaSetCreateError",
    "ProgressDeadlineExceeded",
    "DeploymentPaused",
    "DeploymentResumed",
    "FailedCreate",
    "FailedDelete",
];
const JOB_REASONS: &[&str] = &[
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "PodFailurePolicy",
    "MaxFailedIndexesExceeded",
    "FailedIndexes",
    "SuccessPolicy",
    "CompletionsReached",
    "JobSuspended",
    "JobResumed",
];
/// Controllers add reasons of their own, so this list is only used to detect typos.
const COMMON_REASONS: &[&str] = &[
    "BackOff",
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "Evicted",
    "FailedCreate",
    "FailedMount",
    "FailedScheduling",
    "Killing",
    "Unhealthy",
    "Unschedulable",
    "ContainersNotReady",
];

/// `None` for a kind whose conditions any controller may set, as on a Node or a custom resource.
pub fn condition_types(selection: &Selection) -> Option<&'static [&'static str]> {
    let group = selection.api_version.split_once('/').map_or("", |(group, _)| group);
    Some(match (group, selection.kind.as_str()) {
        ("", "Pod") => &[
            "PodScheduled",
            "PodReadyToStartContainers",
            "Initialized",
            "ContainersReady",
            "Ready",
            "DisruptionTarget",
            "PodResizePending",
            "PodResizeInProgress",
        ],
        ("", "Namespace") => &[
            "NamespaceContentRemaining",
            "NamespaceFinalizersRemaining",
            "NamespaceDeletionContentFailure",
            "NamespaceDeletionDiscoveryFailure",
            "NamespaceDeletionGroupVersionParsingFailure",
        ],
        ("apps", "Deployment") => &["Available", "Progressing", "ReplicaFailure"],
        ("apps", "ReplicaSet") | ("", "ReplicationController") => &["ReplicaFailure"],
        ("apps", "StatefulSet" | "DaemonSet") => &[],
        ("batch", "Job") => &["Complete", "Failed", "Suspended", "FailureTarget", "SuccessCriteriaMet"],
        ("policy", "PodDisruptionBudget") => &["DisruptionAllowed"],
        ("autoscaling", "HorizontalPodAutoscaler") => &["AbleToScale", "ScalingActive", "ScalingLimited"],
        ("certificates.k8s.io", "CertificateSigningRequest") => &["Approved", "Denied", "Failed"],
        ("apiregistration.k8s.io", "APIService") => &["Available"],
        ("apiextensions.k8s.io", "CustomResourceDefinition") => &[
            "Established",
            "NamesAccepted",
            "NonStructuralSchema",
            "Terminating",
            "KubernetesAPIApprovalPolicyConformant",
        ],
        _ => return None,
    })
}

/// Returns a hint if Kubernetes never sets the field to that value.
pub fn unknown_value(selection: &Selection, ComparedLiteral { path, text }: &ComparedLiteral) -> Option<Hint> {
    let is_built_in = !selection.api_version.contains('.') || selection.api_version == "events.k8s.io/v1";
    let kind = if is_built_in { selection.kind.as_str() } else { "" };
    let never = format!("`{}` is never `{text}`", path.join("."));
    let choices: &[&str] = match (kind, &path.iter().map(String::as_str).collect::<Vec<_>>()[..]) {
        _ if text.is_empty() => return None,
        (_, [.., "conditions", "status"]) => &["True", "False", "Unknown"],
        ("Pod", [.., "waiting", "reason"]) => WAITING_REASONS,
        ("Pod", [.., "terminated", "reason"]) => TERMINATED_REASONS,
        ("Deployment", [.., "conditions", "reason"]) => DEPLOYMENT_REASONS,
        ("Job", [.., "conditions", "reason"]) => JOB_REASONS,
        ("Pod", [.., "ownerReferences", "kind"]) if text == "Deployment" || text == "CronJob" => {
            return Some(Hint::typo(format!(
                "{never}; a ReplicaSet or a Job owns such a pod, so select it by its labels"
            )));
        }
        ("Event", ["reason"]) if text == "Unschedulable" => {
            return Some(Hint::typo(format!("{never}; did you mean `FailedScheduling`?")));
        }
        (_, [.., "ownerReferences" | "involvedObject", "kind"]) if text.starts_with(char::is_lowercase) => {
            return Some(Hint::typo(format!("{never}; a kind starts with a capital letter, as in `Pod`")));
        }
        ("Event", ["type"]) => &["Normal", "Warning"],
        ("Pod" | "Event", [.., "reason"]) => {
            let close = COMMON_REASONS.iter().find(|known| is_typo(text, known));
            let hint = close.map(|close| format!("{never}; did you mean `{close}`?"));
            return hint.or_else(|| container_reason_hint(text, &never)).map(Hint::typo);
        }
        _ => return None,
    };
    if choices.contains(&text.as_str()) {
        return None;
    }
    let listed = || format!("{never}; write one of `{}`", choices.join("`, `"));
    Some(Hint::typo(container_reason_hint(text, &never).filter(|_| kind == "Pod").unwrap_or_else(listed)))
}

fn container_reason_hint(reason: &str, never: &str) -> Option<String> {
    let state = match reason {
        "OOMKilled" | "StartError" => "terminated",
        _ if WAITING_REASONS.contains(&reason) => "waiting",
        _ => return None,
    };
    Some(format!("{never}; a Pod has that in `status.containerStatuses[].state.{state}.reason`"))
}
