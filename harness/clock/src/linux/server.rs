//! The server's loop. It passes events to the tracer, and responds to each request once its result is known.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::error::CommandError;
use super::probe::{NANOSECONDS, real_time};
use super::protocol::{Request, Response, respond};
use super::socket::Socket;
use super::tracer::{Progress, Tracer};
use super::vdso::Patch;
use super::{process, procfs};

/// How often the tracer looks for changes that the kernel does not report, while it expects any.
const TICK: Duration = Duration::from_millis(20);
/// Longer than a process's own limit, whose error says more.
const REQUEST_LIMIT: Duration = process::STOP_LIMIT.saturating_add(Duration::from_secs(5));
const DETACH_LIMIT: Duration = Duration::from_secs(5);

/// A `shift` or a `check` that has no response yet.
struct Waiting {
    client: UnixStream,
    pids: Vec<Pid>,
    is_check: bool,
    since: Instant,
}

pub fn serve(path: &Path, seconds: i64) -> Result<(), CommandError> {
    // Go and the kernel count nanoseconds in 64 bits.
    if !(0..=i128::from(i64::MAX)).contains(&(real_time() + i128::from(seconds) * NANOSECONDS)) {
        return Err(CommandError::Offset(seconds));
    }
    let mut tracer = Tracer::new(Patch::new(seconds).map_err(CommandError::Kernel)?);
    let mask = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT]);
    mask.thread_block().map_err(CommandError::Wait)?;
    let signals = SignalFd::with_flags(&mask, SfdFlags::SFD_NONBLOCK).map_err(CommandError::Wait)?;
    let mut socket = Socket::listen(path)?;

    let stoppers = serve_until_stop(&mut tracer, &mut socket, &signals);
    let stopped = stop(&mut tracer, &signals);
    drop(socket);
    for client in stoppers? {
        respond(&client, &stopped);
    }
    stopped.map(drop).map_err(CommandError::Reported)
}

/// Returns the clients that have sent `stop`. There are none after SIGTERM.
fn serve_until_stop(
    tracer: &mut Tracer,
    socket: &mut Socket,
    signals: &SignalFd,
) -> Result<Vec<UnixStream>, CommandError> {
    let (mut waiting, mut stoppers, mut last_tick) = (Vec::new(), Vec::new(), Instant::now());
    while stoppers.is_empty() {
        if wait(tracer, signals, Some(socket), tracer.needs_tick() || !waiting.is_empty())? {
            break;
        }
        tracer.handle_events();
        if last_tick.elapsed() >= TICK {
            tracer.tick();
            last_tick = Instant::now();
        }
        for (client, request) in socket.requests() {
            let since = Instant::now();
            match request {
                Request::Shift(pids) => {
                    pids.iter().for_each(|pid| tracer.attach(*pid));
                    waiting.push(Waiting { client, pids, is_check: false, since });
                }
                Request::Check(pids) => waiting.push(Waiting { client, pids, is_check: true, since }),
                Request::Stop => stoppers.push(client),
            }
        }
        waiting.retain(|request| request.response(tracer).inspect(|result| respond(&request.client, result)).is_none());
    }
    Ok(stoppers)
}

fn stop(tracer: &mut Tracer, signals: &SignalFd) -> Response {
    let since = Instant::now();
    tracer.begin_stop();
    while !tracer.is_empty() && since.elapsed() < DETACH_LIMIT && wait(tracer, signals, None, true).is_ok() {
        tracer.handle_events();
        tracer.tick();
    }
    tracer.finish_stop().map_or(Ok(0), Err)
}

/// Waits for an event, a request or the next tick. Returns whether a signal has asked the server to end.
fn wait(tracer: &Tracer, signals: &SignalFd, socket: Option<&Socket>, ticking: bool) -> Result<bool, CommandError> {
    let descriptors = socket.into_iter().flat_map(Socket::descriptors).chain([signals.as_fd()]);
    let mut descriptors: Vec<_> = descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    let timeout = if tracer.has_more_events() { Some(0) } else { ticking.then_some(TICK.as_millis() as u16) };
    match poll(&mut descriptors, PollTimeout::from(timeout)) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(error) => return Err(CommandError::Wait(error)),
    }
    let mut terminated = false;
    while let Some(signal) = signals.read_signal().map_err(CommandError::Wait)? {
        terminated |= signal.ssi_signo != Signal::SIGCHLD as u32;
    }
    Ok(terminated)
}

impl Waiting {
    fn response(&self, tracer: &Tracer) -> Option<Response> {
        if let Some(failure) = tracer.first_failure().filter(|_| self.is_check) {
            return Some(Err(failure.into()));
        }
        let mut shifted = 0;
        for &pid in &self.pids {
            match tracer.progress(pid) {
                Progress::Shifted => shifted += 1,
                Progress::Exited => {}
                Progress::Pending if self.since.elapsed() < REQUEST_LIMIT => return None,
                Progress::Failed(failure) => return Some(Err(failure.into())),
                Progress::Pending | Progress::NotShifted => {
                    return Some(Err(format!("{} is not shifted", procfs::describe(pid))));
                }
            }
        }
        Some(Ok(shifted))
    }
}
