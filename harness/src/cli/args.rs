//! Declares the commands and flags for clap. The doc comments in this file are the `--help` texts.

use std::ffi::OsString;
use std::net::{AddrParseError, Ipv4Addr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use ipnet::Ipv4Net;

use crate::error::Result;
use crate::options::{Assignment, EvidenceRule, Options};
use crate::search::Shard;
use crate::spec::Span;

const DEFAULT_OUT: &str = "hubspoke-out";

/// Finds the output directory in a `run` command that clap rejected, so that its stale reports can be removed.
pub fn output_dir_of_invalid_run(arguments: &[OsString]) -> Option<PathBuf> {
    arguments.iter().skip(1).find(|word| *word != "--offline").filter(|command| *command == "run")?;
    let separate = arguments.windows(2).find(|pair| pair[0] == "--out").map(|pair| PathBuf::from(&pair[1]));
    let joined = arguments.iter().find_map(|word| word.to_str()?.strip_prefix("--out=")).map(PathBuf::from);
    Some(separate.or(joined).unwrap_or(DEFAULT_OUT.into()))
}

/// Turns a multi-cluster Kubernetes bug report into a test.
#[derive(Parser)]
#[command(name = "hubspoke", version)]
#[command(after_help = "Exit status: 0 the result is as expected; 1 a run failed or was inconclusive; \
    2 bad input; 3 the environment failed; 130 interrupted.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Do not contact any container registry [env: HUBSPOKE_OFFLINE=1]
    #[arg(long, global = true)]
    pub offline: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a stack, a first scenario and a CI job for your own product. No file is overwritten
    Init(InitArgs),
    /// Run scenarios on kind clusters and report their verdicts
    Run(RunArgs),
    /// Search for bugs: rerun a passing scenario with faults in its API requests and watches
    #[command(
        after_help = "Exit status: 0 no findings; 1 findings; 2 bad input, or a scenario that cannot be searched; \
        3 the environment failed; 4 no findings, but some trials have no result or a symptom is unexplained."
    )]
    Search(SearchArgs),
    /// Combine the reports of several `run` commands, or the shards of a search. The exit status is that of the whole
    Merge {
        /// The --out directory of every command or shard
        #[arg(required = true, value_name = "DIR")]
        dirs: Vec<PathBuf>,
        /// The directory for the combined report
        #[arg(long, value_name = "DIR", default_value = "hubspoke-out/merged")]
        out: PathBuf,
    },
    /// Validate every variant of the given scenarios, without Docker
    Check {
        /// Scenario files, directories of them, or names of built-in scenarios
        #[arg(required = true, value_name = "PATH")]
        scenarios: Vec<PathBuf>,
        #[command(flatten)]
        flags: OptionFlags,
        /// Exit with status 1 if there is a warning
        #[arg(long)]
        strict: bool,
    },
    /// Start a hub with joined spokes, leave them running, and print their kubeconfigs
    Up {
        /// The number of spokes
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(..100))]
        spokes: u8,
        #[command(flatten)]
        flags: OptionFlags,
    },
    /// Load images into the clusters that `up` or `run --keep` left running
    Load {
        /// The ID of the kept run
        run: String,
        /// Image references, which are pulled if Docker does not have them, or archives from `docker save`
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
        /// Load only into this cluster; can be repeated
        #[arg(long, value_name = "NAME")]
        cluster: Vec<String>,
    },
    /// Remove the clusters that `up` or `run --keep` left running
    Down {
        /// The IDs of the runs to remove; optional if only one run is kept
        runs: Vec<String>,
        /// Remove all runs that were kept with this cache directory
        #[arg(long, conflicts_with = "runs")]
        all: bool,
    },
    /// List the built-in scenarios and stacks
    List,
    /// Check that this machine can run clusters
    Doctor,
    /// Pull or build the node image and the images of scenarios, so that a later run does not have to
    Prepare {
        /// Scenario files or names of built-in scenarios. The default is every built-in scenario that supports the
        /// stack, without the variants that need several Kubernetes versions
        #[arg(value_name = "NAME|PATH")]
        scenarios: Vec<PathBuf>,
        #[command(flatten)]
        flags: OptionFlags,
    },
    /// Remove the leftovers of killed runs, and stale images and checkpoints. Running and kept runs are not touched
    Clean {
        /// Remove all checkpoints, not only the stale ones
        #[arg(long)]
        checkpoints: bool,
    },
    /// Regenerate the reports in a directory from its recorded events, even for a run that was killed
    Report {
        /// The directory that was given to --out
        #[arg(value_name = "DIR", default_value = "hubspoke-out")]
        dir: PathBuf,
    },
    /// Compare a report.json with earlier ones, and fail if it is worse than all of them
    Compare {
        /// The earlier report.json files, oldest first
        #[arg(required = true)]
        earlier: Vec<PathBuf>,
        /// The report.json to check for regressions
        #[arg(required = true)]
        later: PathBuf,
        /// The allowed increase of each figure, in percent
        #[arg(long, default_value_t = 25)]
        tolerance: u32,
    },
    /// Write one page with each figure over many nights, its usual spread, and each change
    Trend {
        /// For each night, a report.json, its directory, or a directory of such directories
        #[arg(required = true, value_name = "NIGHT")]
        nights: Vec<PathBuf>,
        /// The directory for trend.html
        #[arg(long, value_name = "DIR", default_value = "hubspoke-out")]
        out: PathBuf,
        /// By how many percent a figure has to leave its usual spread to count as changed
        #[arg(long, default_value_t = 25)]
        tolerance: u32,
    },
    /// Print the JSON Schema of scenario files
    Schema,
    /// Print completions for a shell
    Completions {
        /// The shell to print completions for
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct InitArgs {
    /// A Helm chart's directory, a kustomization, or a directory or file of manifests
    #[arg(value_name = "PATH")]
    pub source: PathBuf,
    /// The name of the stack and its component. The default is the name of the chart, or of the current directory
    #[arg(long)]
    pub name: Option<String>,
    /// The directory for the stack and the scenario
    #[arg(long, value_name = "DIR", default_value = "e2e")]
    pub dir: PathBuf,
}

#[derive(Args)]
pub struct RunArgs {
    /// Names of built-in scenarios, or scenario files
    #[arg(required = true, value_name = "NAME|PATH")]
    pub scenarios: Vec<PathBuf>,
    #[command(flatten)]
    pub flags: OptionFlags,
    /// The directory for reports and evidence
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    pub out: PathBuf,
    /// When to collect logs, objects and the audit log
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub(crate) evidence: EvidenceRule,
    /// Run each variant N times, and report how often the bug was reproduced
    #[arg(long, value_name = "N", default_value = "1")]
    pub repeat: NonZeroU32,
    /// Run up to N variants and repeats in parallel, within the limit that HUBSPOKE_SLOTS sets
    #[arg(long, short, value_name = "N", default_value = "1", conflicts_with = "reuse")]
    pub jobs: NonZeroUsize,
    /// Fail a run that takes longer than this, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
    /// Leave the clusters running after the run; remove them with `hubspoke down`
    #[arg(long)]
    pub keep: bool,
    /// Reuse the clusters of this kept run, replacing any images that have changed. The clusters keep running
    /// afterwards
    #[arg(long, value_name = "ID", requires = "from")]
    pub reuse: Option<String>,
    /// With --reuse, start at the step with this name or number
    #[arg(long, value_name = "STEP", requires = "reuse")]
    pub from: Option<String>,
    /// With --reuse, first put the clusters back to the state that they had before that step. If that is not possible,
    /// recreate them and run every step
    #[arg(long, requires = "reuse")]
    pub rewind: bool,
    /// Save the clusters at each `checkpoint` step, and start from the last saved checkpoint. A run that starts from
    /// one is reported as partial
    #[arg(long, overrides_with = "fresh")]
    pub checkpoints: bool,
    /// Run every step on new clusters. This is the default, and overrides an earlier --checkpoints
    #[arg(long)]
    pub fresh: bool,
    /// Fail a run that has a warning
    #[arg(long)]
    pub strict: bool,
    /// Use the exit status that `git bisect run` expects: 0 healthy; 1 reproduced, or a step failed; 125 inconclusive,
    /// or the environment failed; 128 bad input
    #[arg(long, conflicts_with_all = ["checkpoints", "reuse"])]
    pub bisect: bool,
}

#[derive(Args)]
pub struct SearchArgs {
    /// The name of a built-in scenario, or a scenario file
    #[arg(value_name = "NAME|PATH")]
    pub scenario: PathBuf,
    #[command(flatten)]
    pub flags: OptionFlags,
    /// Inject faults from this step on, by name or number. The default is the step after the last checkpoint
    #[arg(long, value_name = "STEP")]
    pub from: Option<String>,
    /// Inject faults only for the Kubernetes users whose name matches this regex
    #[arg(long, value_name = "REGEX")]
    pub client: Option<regex::Regex>,
    /// Inject faults only for the programs whose name matches this regex; useful when several share a user
    #[arg(long, value_name = "REGEX")]
    pub program: Option<regex::Regex>,
    /// Do not start another run after this much time, such as 30m
    #[arg(long, value_name = "DURATION")]
    pub budget: Option<Span>,
    /// Try at most N trials
    #[arg(long, value_name = "N")]
    pub limit: Option<NonZeroUsize>,
    /// Split the trials into N shards and run only shard I, such as 2/4
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Do up to N runs at the same time. The default is as many as HUBSPOKE_SLOTS allows
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Only do the clean runs, so that shards can take their points from --out
    #[arg(long, conflicts_with_all = ["shard", "points", "recheck"])]
    pub learn: bool,
    /// Take the points from the search that --learn has left in this directory
    #[arg(long, value_name = "DIR")]
    pub points: Option<PathBuf>,
    /// At the end, also run N random trials alone that were pruned or recovered in a sweep
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub recheck: usize,
    /// How long to delay the events of a watch, and how long a client in a sweep has to retry a failed request
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    pub hold: Span,
    /// How long the clusters may take to return to the state of the runs without a fault
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub heal: Span,
    /// Do not compare what matches this regex, such as a status field that records how a controller got there
    #[arg(long, value_name = "REGEX")]
    pub ignore: Vec<regex::Regex>,
    /// The directory for the report and the findings. If it holds an earlier search, that search is resumed
    #[arg(long, value_name = "DIR", default_value = "hubspoke-out/search")]
    pub out: PathBuf,
    /// Discard the earlier search in --out, including its findings, and start over
    #[arg(long)]
    pub anew: bool,
}

#[derive(Args)]
pub struct OptionFlags {
    /// Use only this variant. The default is every variant that supports the stack
    #[arg(long)]
    variant: Option<String>,
    /// A YAML file that sets `stack`, `params` and `images`. Variants and flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The system under test: bundled, upstream or a directory. CLUSTER=STACK sets it for one cluster
    #[arg(long, value_name = "NAME|DIR")]
    stack: Vec<String>,
    /// Override a param of the scenario or the stack
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<Assignment>,
    /// Replace an image with an image reference, an archive or a Linux binary. CLUSTER/NAME=... replaces it on one
    /// cluster
    #[arg(long, value_name = "NAME=REF|TAR|BINARY", value_parser = assignment)]
    image: Vec<Assignment>,
    /// The Kubernetes version of every cluster, from 1.29 to 1.37. CLUSTER=VERSION sets it for one cluster
    #[arg(long, value_name = "VERSION")]
    kubernetes: Vec<String>,
    /// The kind node image for the clusters that do not specify a Kubernetes version. VERSION=IMAGE sets the image of
    /// one version
    #[arg(long, value_name = "IMAGE")]
    node_image: Vec<String>,
    /// Allow nodes to pull images from registries: from any address, or only from the given ranges, such as 10.0.8.0/24
    #[arg(long, value_name = "RANGE", value_parser = address_range, value_delimiter = ',')]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "0.0.0.0/0")]
    allow_pulls: Vec<Ipv4Net>,
    /// Boot this cluster with the fault injection proxy, so that a later run with --reuse can use `inject`
    #[arg(long, value_name = "CLUSTER")]
    proxy: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum FlagValueError {
    #[error("give an IPv4 address, or a range such as 10.0.8.0/24; the firewall cannot match host names")]
    NotAnAddressRange(#[source] AddrParseError),
    #[error("it has no `=`")]
    MissingEqualsSign,
}

fn address_range(text: &str) -> Result<Ipv4Net, FlagValueError> {
    let range = text.trim().parse().or_else(|_| text.trim().parse::<Ipv4Addr>().map(Ipv4Net::from));
    range.map_err(FlagValueError::NotAnAddressRange)
}

fn assignment(text: &str) -> Result<Assignment, FlagValueError> {
    let (name, value) = text.split_once('=').ok_or(FlagValueError::MissingEqualsSign)?;
    Ok(Assignment::flag(name, value))
}

impl OptionFlags {
    pub fn apply_to(self, options: Options) -> Result<Options> {
        let Self { variant, config, stack, set, image, kubernetes, node_image, allow_pulls, proxy } = self;
        let options = Options {
            variant,
            stacks: stack,
            set,
            images: image,
            kubernetes,
            node_images: node_image,
            pulls_from: allow_pulls,
            proxied: proxy,
            ..options
        };
        match config {
            Some(file) => options.config(file),
            None => Ok(options),
        }
    }
}
