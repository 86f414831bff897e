//! Measures how fast a node's machine is, so that a comparison can tell a slower machine from a slower product.

use super::Node;
use crate::error::{Context, Error, Result};
use crate::events::MachineSpeed;

#[derive(Clone, Copy)]
pub struct SpeedReading {
    cores: u32,
    stolen_ticks: u64,
    all_ticks: u64,
    /// The fastest run of the loop. The others were slowed by whatever else ran, which may be the system under test.
    loop_nanoseconds: u64,
}

impl Node {
    pub async fn read_speed(&self) -> Result<SpeedReading> {
        SpeedReading::parse(&self.container.shell(include_str!("scripts/machine.sh"), &[]).await?)
    }
}

impl SpeedReading {
    fn parse(printed: &str) -> Result<Self> {
        let numbers = printed.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>();
        let numbers = numbers.environment("cannot read the machine's speed")?;
        let no_cpu_time = || Error::environment("the kernel reports no CPU time in /proc/PID/schedstat");
        let [cores, stolen_ticks, all_ticks, ref times @ ..] = numbers[..] else { return Err(no_cpu_time()) };
        let fastest = times.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).min();
        let loop_nanoseconds = fastest.filter(|time| *time > 0).ok_or_else(no_cpu_time)?;
        Ok(Self { cores: cores as u32, stolen_ticks, all_ticks, loop_nanoseconds })
    }

    /// The speed in the period between two readings.
    pub fn until(self, later: Self) -> MachineSpeed {
        let stolen = later.stolen_ticks.saturating_sub(self.stolen_ticks);
        MachineSpeed {
            cores: later.cores,
            loop_seconds: self.loop_nanoseconds.min(later.loop_nanoseconds) as f64 / 1e9,
            steal: stolen as f64 / later.all_ticks.saturating_sub(self.all_ticks).max(1) as f64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_loop_counts() {
        let first = SpeedReading::parse("2\n10 1000\n0\n30000000\n50000000\n").unwrap();
        let last = SpeedReading::parse("2\n60 1200\n0\n40000000\n").unwrap();
        assert_eq!(first.until(last), MachineSpeed { cores: 2, loop_seconds: 0.02, steal: 0.25 });
        assert!(SpeedReading::parse("2\n10 1000\n0\n0\n0\n").is_err());
    }
}
