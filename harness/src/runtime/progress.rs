//! Reports what a step sees while it waits.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use crate::events::{Emitter, Event};

/// Most waits are over by then, and need no report.
const FIRST_REPORT: Duration = Duration::from_secs(2);
const PERIOD: Duration = Duration::from_secs(1);
/// Describing thousands of objects is slow, so the pause is at least this many times as long as that took.
const PAUSE_FACTOR: u32 = 50;

pub async fn report_changes(events: &Emitter, describe: impl Fn() -> String) -> Infallible {
    let mut reported = String::new();
    sleep(FIRST_REPORT).await;
    loop {
        let began = std::time::Instant::now();
        let state = describe();
        if state != reported {
            events.emit(Event::Waiting { state: state.clone() });
            reported = state;
        }
        sleep(PERIOD.max(began.elapsed() * PAUSE_FACTOR)).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, timeout};

    use super::*;
    use crate::events::Redactor;

    #[tokio::test(start_paused = true)]
    async fn only_a_change_is_reported() {
        let (sender, reports) = std::sync::mpsc::channel();
        let events = Emitter::new(Redactor::default(), move |entry| sender.send(entry.event.clone()).unwrap());
        let began = Instant::now();
        let describe = || format!("{} ready", began.elapsed().as_secs() / 10);
        timeout(Duration::from_secs(25), report_changes(&events, describe)).await.unwrap_err();
        let states = reports.try_iter().map(|event| serde_json::json!(event)["state"].clone());
        assert_eq!(Vec::from_iter(states), ["0 ready", "1 ready", "2 ready"]);
    }
}
