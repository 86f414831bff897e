//! Tests the real watchers, monitor and windows against a simulated API server, in virtual time.

mod histories;
mod simulation;
mod windows;
