//! The real feeds, monitor and windows, over a simulated API server in virtual time.

mod histories;
mod simulation;
mod windows;
