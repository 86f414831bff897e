//! Parses the command line, dispatches to a command, and turns its result into an exit status.
//!
//! This module is public only so that the binary can call it. It is not part of the library's API.

mod args;
mod check;
mod init;
mod inspect;
mod lifecycle;
mod load;
mod run;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Context, Error, Result};
use crate::executor::{Stop, StopReason};
use crate::options::Options;
use crate::report::files::remove_reports;
use args::{Cli, Command};

const INTERRUPTED: u8 = 130;
/// The exit statuses that `git bisect run` understands.
const BISECT_BAD: u8 = 1;
const BISECT_SKIP: u8 = 125;
const BISECT_ABORT: u8 = 128;

pub fn main() -> ExitCode {
    // Look for --bisect before parsing: git would take the usual status of a usage error for "this commit is bad".
    let bisect = std::env::args_os().any(|argument| argument == "--bisect");
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            let is_help = !error.use_stderr();
            if let Some(out) =
                args::output_dir_of_invalid_run(&Vec::from_iter(std::env::args_os())).filter(|_| !is_help)
            {
                let _ = remove_reports(&out).inspect_err(print_error);
            }
            return ExitCode::from(if is_help { 0 } else { error_status(&Error::input(String::new()), bisect) });
        }
    };
    let filter = tracing_subscriber::EnvFilter::from_env("HUBSPOKE_LOG")
        .add_directive(tracing::level_filters::LevelFilter::OFF.into());
    let has_colors = std::io::IsTerminal::is_terminal(&std::io::stderr());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(has_colors).init();
    match execute(cli) {
        Ok(status) => status.into(),
        Err(error) => {
            print_error(&error);
            error_status(&error, bisect).into()
        }
    }
}

fn execute(cli: Cli) -> Result<u8> {
    let runtime = tokio::runtime::Runtime::new().environment("cannot start")?;
    let result = runtime.block_on(dispatch(cli));
    // Do not wait for blocking file operations that are still running after an interrupt.
    runtime.shutdown_background();
    result
}

fn print_error(error: &Error) {
    let _ = writeln!(std::io::stderr(), "error: {error}");
}

/// Unlike `println!`, this does not panic if stdout is a closed pipe.
fn print_line(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

fn error_status(error: &Error, bisect: bool) -> u8 {
    match error {
        Error::Interrupted => INTERRUPTED,
        Error::Input(_) if bisect => BISECT_ABORT,
        _ if bisect => BISECT_SKIP,
        Error::Failed(_) | Error::Inconclusive(_) => 1,
        Error::Input(_) => 2,
        Error::Environment(_) => 3,
    }
}

async fn dispatch(cli: Cli) -> Result<u8> {
    let options = if cli.offline { Options::new().offline() } else { Options::new() };
    match cli.command {
        Command::Run(args) => return run::run(args, options, &stop_on_signals()?).await,
        Command::Search(args) => return run::search(args, options, &stop_on_signals()?).await,
        Command::Merge { dirs, out } => return run::merge(&dirs, &out),
        Command::Up { spokes, flags } => {
            return run::up(spokes, flags.apply_to(options)?, &stop_on_signals()?).await;
        }
        Command::Check { scenarios, flags, strict } => {
            return Ok(check::check(&scenarios, &flags.apply_to(options)?, strict));
        }
        Command::Prepare { scenarios, flags } => {
            stop_on_signals()?.unless_requested(lifecycle::prepare(&scenarios, &flags.apply_to(options)?)).await?;
        }
        Command::Load { run, images, cluster } => load::load(&run, &images, &cluster, options.offline).await?,
        Command::Down { runs, all } => lifecycle::down(runs, all).await?,
        Command::Clean { checkpoints } => lifecycle::clean(checkpoints).await?,
        Command::Init(args) => init::init(&args, options.offline)?,
        Command::List => inspect::list()?,
        Command::Doctor => inspect::doctor(&options).await?,
        Command::Compare { earlier, later, tolerance } => inspect::compare(&earlier, &later, tolerance)?,
        Command::Trend { nights, out, tolerance } => inspect::trend(&nights, &out, tolerance)?,
        Command::Report { dir } => inspect::report(&dir)?,
        Command::Schema => print_line(format!("{:#}", crate::plan::schema::schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hubspoke", &mut script);
            print_line(String::from_utf8_lossy(&script));
        }
    }
    Ok(0)
}

/// The first signal stops the run gracefully. A second Ctrl-C exits immediately, and leaves the cleanup to the reaper.
fn stop_on_signals() -> Result<Stop> {
    let listen = |kind: SignalKind| signal(kind).environment("cannot handle signals");
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let stop = Stop::default();
    let requester = stop.clone();
    tokio::spawn(async move {
        requester.request(tokio::select! {
            _ = interrupt.recv() => StopReason::Interrupt,
            _ = terminate.recv() => StopReason::Terminate,
        });
        // `timeout` and some CI runners signal the process and then its process group. Count both as one request.
        let duplicates = async { while interrupt.recv().await.is_some() {} };
        let _ = tokio::time::timeout(std::time::Duration::from_millis(500), duplicates).await;
        interrupt.recv().await;
        std::process::exit(INTERRUPTED.into());
    });
    Ok(stop)
}
