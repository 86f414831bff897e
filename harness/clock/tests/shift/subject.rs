//! The programs whose clocks the tests shift.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use rustix::process::{PTracer, set_ptracer};

pub const NAME: &str = "subject";

pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64
}

pub fn main() -> ExitCode {
    // The server is a sibling, which Yama lets trace only by invitation. The call fails on a kernel without Yama.
    let _ = set_ptracer(PTracer::Any);
    match std::env::args().nth(1).as_deref() {
        Some("bash") => panic!("{}", Command::new("bash").exec()),
        _ => threads(),
    }
}

/// Responds to each line from a new thread, while another thread reads the clock without a pause.
fn threads() -> ExitCode {
    let started = Instant::now();
    std::thread::spawn(|| while now() > 0 {});
    for line in std::io::stdin().lines() {
        let respond = move || match line.unwrap().as_str() {
            "wall" => println!("{}", now()),
            "monotonic" => println!("{}", started.elapsed().as_secs()),
            "exec" => panic!("{}", Command::new("date").arg("+%s").exec()),
            other => println!("{other}"),
        };
        std::thread::spawn(respond).join().unwrap();
    }
    ExitCode::SUCCESS
}
