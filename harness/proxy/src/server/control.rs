//! Carries out the commands that the harness sends to the control port.

use std::sync::Arc;

use anyhow::Context;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

use super::journal::seconds_since_1970;
use super::request::Target;
use super::rules::{InjectedRule, RecordedFiring, Rules};
use crate::protocol::{Command, FiredFault, JournalPage, MatchedRequest, Reply, RuleFiring, RuleReport};

#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error("cannot parse the command; install the same version of hubspoke-proxy as of hubspoke")]
    Unreadable(#[from] serde_json::Error),
    #[error("`client` is not a valid regex")]
    InvalidClient(#[from] regex::Error),
    #[error("it has no rule `{0}`, so it has been restarted")]
    UnknownRule(String),
}

pub async fn serve(listener: TcpListener, rules: Arc<Rules>) -> anyhow::Result<()> {
    loop {
        let (socket, _) = listener.accept().await.context("cannot accept a command")?;
        tokio::spawn(serve_connection(BufReader::new(socket), rules.clone()));
    }
}

async fn serve_connection(mut socket: BufReader<TcpStream>, rules: Arc<Rules>) -> std::io::Result<()> {
    let mut line = String::new();
    socket.read_line(&mut line).await?;
    socket.write_all(&serde_json::to_vec(&reply_to(&line, &rules).await)?).await
}

async fn reply_to(line: &str, rules: &Rules) -> Reply<Value> {
    match execute(line, rules).await {
        Ok(value) => Reply::Done(value),
        Err(error) => Reply::Refused(format!("{:#}", anyhow::Error::new(error))),
    }
}

async fn execute(line: &str, rules: &Rules) -> Result<Value, CommandError> {
    let find = |id: String| rules.named(&id).ok_or(CommandError::UnknownRule(id));
    match serde_json::from_str(line)? {
        Command::TakeJournal => {
            let (time, faults) = (seconds_since_1970(Instant::now()), fired_faults(rules));
            Ok(json!(rules.journal.take().map(|requests| JournalPage { time, requests, faults })))
        }
        Command::Inject { rule, definition } => {
            rules.inject(&rule, *definition)?;
            Ok(Value::Null)
        }
        Command::Lift { rule } => {
            find(rule)?.lift();
            Ok(Value::Null)
        }
        Command::Read { rule, known } => Ok(json!(report(&*find(rule)?, known, rules))),
        Command::Await { rule, known } => {
            let rule = find(rule)?;
            let mut stats = rule.stats.subscribe();
            rule.lifted.run_until_cancelled(stats.wait_for(|stats| stats.firings.len() > known)).await;
            Ok(json!(report(&rule, known, rules)))
        }
        Command::Sweep { rules: added, limits } => {
            rules.sweep.add(added, limits)?;
            Ok(Value::Null)
        }
        Command::DropUnfired => {
            rules.sweep.drop_unfired();
            Ok(Value::Null)
        }
        Command::EndSweep => {
            rules.sweep.end();
            Ok(Value::Null)
        }
        Command::ReadFaults => Ok(json!(fired_faults(rules))),
        Command::AwaitKills { known } => {
            rules.sweep.wait_for_kills(known).await;
            Ok(json!(fired_faults(rules)))
        }
    }
}

fn fired_faults(rules: &Rules) -> Vec<FiredFault> {
    let fired = |rule: &Arc<InjectedRule>| {
        let (stats, progress) = (rule.stats.borrow(), *rule.progress());
        let firing = stats.firings.first()?;
        Some(FiredFault {
            rule: rule.id().into(),
            time: seconds_since_1970(firing.time),
            peer: firing.info.peer,
            request: report_firing(firing).request,
            reacted_at: progress.reacted_at.map(seconds_since_1970),
            closed_at: progress.closes_at().filter(|_| !progress.is_open()).map(seconds_since_1970),
        })
    };
    rules.all().iter().filter_map(fired).collect()
}

fn report(rule: &InjectedRule, known: usize, rules: &Rules) -> RuleReport {
    let users = rules.users().into_iter().collect();
    let stats = rule.stats.borrow();
    RuleReport {
        matches: stats.matches,
        firings: stats.firings.iter().skip(known).map(report_firing).collect(),
        misses: stats.misses.iter().cloned().collect(),
        users,
        is_lifted: rule.lifted.is_cancelled(),
    }
}

fn report_firing(RecordedFiring { time, info }: &RecordedFiring) -> RuleFiring {
    let Target { verb, resource, namespace, name, .. } = info.target.clone();
    let (user, agent) = (info.user.name.clone(), info.agent.clone());
    RuleFiring {
        seconds_ago: time.elapsed().as_secs_f64(),
        peer: info.peer,
        request: MatchedRequest { user, agent, verb, resource, namespace, name },
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::server::rules::tests::request_info;

    /// Takes the command and its reply through JSON, as the control port does.
    async fn send<T: DeserializeOwned>(command: Command, rules: &Rules) -> Reply<T> {
        serde_json::from_str(&json!(reply_to(&json!(command).to_string(), rules).await).to_string()).unwrap()
    }

    #[tokio::test]
    async fn each_command_gets_the_reply_that_the_protocol_promises() {
        let (rules, rule) = (Rules::default(), || "slow".to_owned());
        let reply: Reply<()> = send(Command::Lift { rule: rule() }, &rules).await;
        assert!(matches!(reply, Reply::Refused(reason) if reason.contains("no rule `slow`")));
        let reply: Reply<Option<JournalPage>> = send(Command::TakeJournal, &rules).await;
        assert!(matches!(reply, Reply::Done(None)));

        let definition = json!({"client": "a", "first": 1, "effect": {"delay": {"secs": 1, "nanos": 0}}});
        let inject = Command::Inject { rule: rule(), definition: serde_json::from_value(definition).unwrap() };
        assert!(matches!(send(inject, &rules).await, Reply::Done(())));
        let info = request_info("a", "GET /api/v1/pods/x");
        rules.first_to_fire(&info, |_| true).unwrap().record_firing(&info);
        let reply: Reply<RuleReport> = send(Command::Await { rule: rule(), known: 0 }, &rules).await;
        assert!(matches!(reply, Reply::Done(report) if report.firings[0].request.name == "x"));
    }
}
