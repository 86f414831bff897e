//! Parses scenario, stack and config files into typed values. This module reads files, and touches neither Docker nor
//! a cluster.

pub mod allowed;
mod budget;
mod check;
mod cluster_settings;
mod component_flags;
mod config;
mod file;
mod from_beside;
mod image;
mod judge;
mod kind_name;
mod kubernetes;
mod labels;
mod limits;
pub mod names;
mod node;
mod node_target;
mod partial;
mod profiles;
pub mod reader;
mod rule;
pub mod search;
mod selection;
pub mod spelling;
pub mod stack;
mod topology;
mod values;
mod yaml;
mod yaml_value;

pub use budget::{Budget, CostLimit, RequestFilter};
pub use check::{
    Check, ClusterQuery, Count, ExecProbe, HttpProbe, LogQuery, MetricProbe, PolledQuery, Port, Probe, RequestsProbe,
    TlsSettings, UsageProbe, is_object_form,
};
pub use cluster_settings::ClusterSettings;
pub use component_flags::{ComponentFlags, KubernetesComponent};
pub use config::Config;
pub use file::{Scenario, ScenarioFile, Variant, Verdict, WrittenStep, check_name};
pub use from_beside::FROM_BESIDE;
pub use image::{GIT_SERVER_IMAGE, ImageSpec, repository};
pub use judge::Judge;
pub use kind_name::{KindAliases, KindName};
pub use kubernetes::KubernetesVersion;
pub use labels::LabelSelector;
pub use node_target::{CONTROL_PLANE, NodeTarget};
pub use partial::{METADATA_KEYS, MisplacedKey, PartialObject};
pub use profiles::Profiles;
pub use rule::{RequestVerb, Rule, RuleEffect, SEARCH_RULE};
pub use selection::Selection;
pub use stack::{BUILT_IN as BUILT_IN_STACKS, Stack};
pub use topology::{Capability, Provider, Topology, node_count};
pub use values::{ScalarText, Span, limit, seconds, yes};
pub use yaml::Located;
pub use yaml_value::YamlValue;
