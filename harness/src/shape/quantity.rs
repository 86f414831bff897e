//! Kubernetes' quantities, which the API server stores in a spelling of its own: `0.5` as `500m`.

use serde_json::Value;

const NANO: i128 = 1_000_000_000;

/// In billionths, the finest that the API server keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(pub i128);

impl Quantity {
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::parse(text),
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => None,
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let end = text.find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c)).unwrap_or(text.len());
        let (number, suffix) = text.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|name| *name == suffix);
        let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|name| *name == suffix);
        let (factor, exponent) = match (binary, decimal) {
            (Some(index), _) => (1024_i128.pow(index as u32 + 1), 0),
            (_, Some(index)) => (1, index as i64 * 3 - 9),
            _ => (1, i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?)),
        };
        let scaled = digits.checked_mul(factor)?;
        let shift = exponent + 9 - fraction.len() as i64;
        let power = 10_i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
        if shift >= 0 {
            return scaled.checked_mul(power).map(Self);
        }
        // The server rounds away from zero.
        Some(Self(scaled / power + (scaled % power).signum()))
    }

    pub fn from_whole(number: i64) -> Self {
        Self(i128::from(number) * NANO)
    }

    pub fn as_whole(self) -> Option<i64> {
        if self.0 % NANO == 0 { (self.0 / NANO).try_into().ok() } else { None }
    }

    pub fn approximately(self) -> f64 {
        self.0 as f64 / NANO as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case("0.5", "500m")]
    #[case(".5", "+500000u")]
    #[case("1024Mi", "1Gi")]
    #[case("1.5Gi", "1536Mi")]
    #[case("1e3", "1k")]
    #[case("1E", "1e18")]
    #[case("-0.1n", "-1n")]
    fn spellings_of_one_amount(#[case] one: &str, #[case] other: &str) {
        assert_eq!(Quantity::parse(one).unwrap(), Quantity::parse(other).unwrap());
    }

    #[rstest]
    fn what_is_no_quantity(#[values("", "Gi", "1GB", "1K", "1 Gi", "1.2.3", "1e999999999", "1-")] text: &str) {
        assert_eq!(Quantity::parse(text), None);
    }

    #[test]
    fn decimal_and_binary_differ() {
        assert!(Quantity::parse("1G") < Quantity::parse("1Gi"));
    }
}
