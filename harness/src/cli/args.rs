//! The commands and their flags.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use ipnet::Ipv4Net;

use crate::error::Result;
use crate::options::{Assignment, EvidenceRule, Options};
use crate::search::Shard;
use crate::spec::Span;

const DEFAULT_OUT: &str = "hubspoke-out";

/// The output directory of a `run` whose other arguments cannot be parsed.
pub fn out_of_invalid_run(arguments: &[OsString]) -> Option<PathBuf> {
    arguments.iter().skip(1).find(|word| *word != "--offline").filter(|command| *command == "run")?;
    let separate = arguments.windows(2).find(|pair| pair[0] == "--out").map(|pair| PathBuf::from(&pair[1]));
    let joined = arguments.iter().find_map(|word| word.to_str()?.strip_prefix("--out=")).map(PathBuf::from);
    Some(separate.or(joined).unwrap_or(DEFAULT_OUT.into()))
}

/// Turns a multi-cluster Kubernetes bug report into a test.
#[derive(Parser)]
#[command(name = "hubspoke", version)]
#[command(after_help = "Exit status: 0 as expected; 1 a claim is false or its answer is unknown; 2 bad input; \
    3 the environment failed; 130 interrupted.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Contact no container registry [env: HUBSPOKE_OFFLINE=1]
    #[arg(long, global = true)]
    pub offline: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Play scenarios on kind clusters and give their verdicts
    Run(Run),
    /// Play a scenario that passes again and again, each time with one fault in a request or a watch
    #[command(
        after_help = "Exit status: 0 no finding; 1 findings; 2 bad input, or a scenario that cannot be searched; \
        3 the environment failed; 4 no finding, but some trials have no result."
    )]
    Search(Search),
    /// Validate every variant of some scenarios, without Docker
    Check {
        /// Scenario files, directories of them, or names of built-in scenarios
        #[arg(required = true, value_name = "PATH")]
        scenarios: Vec<PathBuf>,
        #[command(flatten)]
        flags: OptionFlags,
        /// Exit with 1 if there is a warning
        #[arg(long)]
        strict: bool,
    },
    /// Start a hub with joined spokes, leave them running, and print their kubeconfigs
    Up {
        /// How many spokes
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(..100))]
        spokes: u8,
        #[command(flatten)]
        flags: OptionFlags,
    },
    /// Load images into the clusters that `up` or `run --keep` left running
    Load {
        /// The run's id
        run: String,
        /// References, which are pulled if the engine lacks them, or archives from `docker save`
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
        /// Only into this cluster
        #[arg(long, value_name = "NAME")]
        cluster: Vec<String>,
    },
    /// Remove what `up` or `run --keep` left running
    Down {
        /// The runs' ids; not needed when only one is kept
        runs: Vec<String>,
        /// Remove all runs that were kept with this cache directory
        #[arg(long, conflicts_with = "runs")]
        all: bool,
    },
    /// Show the built-in scenarios and stacks
    List,
    /// Check that this machine can run clusters
    Doctor,
    /// Get the node image, and the images of some scenarios, ahead of time
    Prepare {
        /// By default, all built-in scenarios that support the stack, except what needs several Kubernetes versions
        #[arg(value_name = "NAME|PATH")]
        scenarios: Vec<PathBuf>,
        #[command(flatten)]
        flags: OptionFlags,
    },
    /// Remove what dead runs left behind, and stale images and checkpoints; live and kept runs stay
    Clean {
        /// Remove all checkpoints
        #[arg(long)]
        checkpoints: bool,
    },
    /// Make the reports again from the events of the runs in a directory, also of a run that was killed
    Report {
        /// What was given to --out
        #[arg(value_name = "DIR", default_value = "hubspoke-out")]
        dir: PathBuf,
    },
    /// Fail if a report.json is worse than each of some earlier ones
    Compare {
        /// The oldest first
        #[arg(required = true)]
        earlier: Vec<PathBuf>,
        #[arg(required = true)]
        later: PathBuf,
        /// How much longer a run or a stage may take, and how many more requests a client may send, in percent
        #[arg(long, default_value_t = 25)]
        tolerance: u32,
    },
    /// Print the JSON Schema of scenario files
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Run {
    /// Names of built-in scenarios, or scenario files
    #[arg(required = true, value_name = "NAME|PATH")]
    pub scenarios: Vec<PathBuf>,
    #[command(flatten)]
    pub flags: OptionFlags,
    /// Where reports and evidence go
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    pub out: PathBuf,
    /// When to collect logs, objects and the audit log
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub(crate) evidence: EvidenceRule,
    /// Play each variant N times, and give the reproduction rate
    #[arg(long, value_name = "N", default_value = "1")]
    pub repeat: NonZeroU32,
    /// Play up to N variants and repeats side by side, as far as HUBSPOKE_SLOTS allows
    #[arg(long, short, value_name = "N", default_value = "1", conflicts_with = "reuse")]
    pub jobs: NonZeroUsize,
    /// Fail a run that takes longer, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
    /// Leave the clusters running
    #[arg(long)]
    pub keep: bool,
    /// Play on the clusters of this kept run, and swap in the images that differ. They stay running
    #[arg(long, value_name = "ID", requires = "from")]
    pub reuse: Option<String>,
    /// With --reuse, start at the step with this name or number
    #[arg(long, value_name = "STEP", requires = "reuse")]
    pub from: Option<String>,
    /// Save the clusters at each `checkpoint`, and start from the last one that is saved. Such a run is partial
    #[arg(long, overrides_with = "fresh")]
    pub checkpoints: bool,
    /// Play every step on new clusters. This is the default, and undoes an earlier --checkpoints
    #[arg(long)]
    pub fresh: bool,
    /// Fail a run that has a warning
    #[arg(long)]
    pub strict: bool,
    /// Exit for `git bisect run`: 0 healthy, 1 reproduced or a claim is false, 125 inconclusive or environment, 128 bad input
    #[arg(long, conflicts_with_all = ["checkpoints", "reuse"])]
    pub bisect: bool,
}

#[derive(Args)]
pub struct Search {
    /// The name of a built-in scenario, or a scenario file
    #[arg(value_name = "NAME|PATH")]
    pub scenario: PathBuf,
    #[command(flatten)]
    pub flags: OptionFlags,
    /// The first step that gets faults, by name or number; by default, the one after the last checkpoint
    #[arg(long, value_name = "STEP")]
    pub from: Option<String>,
    /// Only the users whose name has this regex
    #[arg(long, value_name = "REGEX")]
    pub client: Option<regex::Regex>,
    /// Only the programs whose name has this regex, where several share a user
    #[arg(long, value_name = "REGEX")]
    pub program: Option<regex::Regex>,
    /// Start no trial after this long, such as 30m
    #[arg(long, value_name = "DURATION")]
    pub budget: Option<Span>,
    /// Start no more than N trials
    #[arg(long, value_name = "N")]
    pub limit: Option<NonZeroUsize>,
    /// Play only this part of the trials, such as 2/4
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// How long a watch is held
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    pub hold: Span,
    /// How long a difference from the clean runs may take to go
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub heal: Span,
    /// Where the report and the findings go. A search that is there already goes on
    #[arg(long, value_name = "DIR", default_value = "hubspoke-out/search")]
    pub out: PathBuf,
    /// Replace the search in --out, with its findings
    #[arg(long)]
    pub anew: bool,
}

#[derive(Args)]
pub struct OptionFlags {
    /// Only this variant; by default, all that support the stack
    #[arg(long)]
    variant: Option<String>,
    /// A YAML file with `stack`, `params` and `images`; a variant and flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The system under test: bundled, upstream or a directory. CLUSTER=STACK sets it for one cluster
    #[arg(long, value_name = "NAME|DIR")]
    stack: Vec<String>,
    /// Override a param of the scenario or the stack
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<Assignment>,
    /// Replace an image by a reference, an archive or a Linux binary. CLUSTER/NAME=... replaces it on one cluster
    #[arg(long, value_name = "NAME=REF|TAR|BINARY", value_parser = assignment)]
    image: Vec<Assignment>,
    /// The Kubernetes of every cluster, from 1.29 to 1.34. CLUSTER=VERSION sets it for one
    #[arg(long, value_name = "VERSION")]
    kubernetes: Vec<String>,
    /// Boot the clusters that name no version from this kind node image
    #[arg(long, value_name = "IMAGE")]
    node_image: Option<String>,
    /// Let the nodes pull what pods name: from anywhere, or only from these addresses, such as 10.0.8.0/24
    #[arg(long, value_name = "RANGE", value_parser = address_range, value_delimiter = ',')]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "0.0.0.0/0")]
    allow_pulls: Vec<Ipv4Net>,
    /// Boot this cluster with the proxy, so that a later --reuse can `inject`
    #[arg(long, value_name = "CLUSTER")]
    proxy: Vec<String>,
}

fn address_range(text: &str) -> Result<Ipv4Net, &'static str> {
    let range = text.trim().parse().or_else(|_| text.trim().parse::<Ipv4Addr>().map(Ipv4Net::from));
    range.map_err(|_| "give an IPv4 address, or a range such as 10.0.8.0/24; a firewall knows no names")
}

fn assignment(text: &str) -> Result<Assignment, String> {
    let (name, value) = text.split_once('=').ok_or("it has no `=`")?;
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
            node_image,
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
