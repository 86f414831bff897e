//! Parses Kubernetes quantities. They must be compared by amount, because the API server normalizes `0.5` to `500m`.

use serde_json::Value;

const NANO_DIGITS: i64 = 9;
const NANO: i128 = 10_i128.pow(NANO_DIGITS as u32);

/// An amount in billionths, which is the finest precision that the API server stores.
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
        let SuffixScale { factor, exponent } = SuffixScale::parse(suffix)?;
        let scaled = digits.checked_mul(factor)?;
        let shift = exponent + NANO_DIGITS - fraction.len() as i64;
        let power = 10_i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
        if shift >= 0 {
            return scaled.checked_mul(power).map(Self);
        }
        // The server rounds away from zero.
        Some(Self(scaled / power + (scaled % power).signum()))
    }

    pub fn from_integer(number: i64) -> Self {
        Self(i128::from(number) * NANO)
    }

    pub fn as_integer(self) -> Option<i64> {
        if self.0 % NANO == 0 { (self.0 / NANO).try_into().ok() } else { None }
    }

    pub fn as_approximate_float(self) -> f64 {
        self.0 as f64 / NANO as f64
    }
}

/// The multiplier of a suffix: `factor` times ten to the power of `exponent`.
struct SuffixScale {
    factor: i128,
    exponent: i64,
}

impl SuffixScale {
    fn parse(suffix: &str) -> Option<Self> {
        let binary = |power: u32| Self { factor: 1024_i128.pow(power), exponent: 0 };
        let decimal = |exponent: i32| Self { factor: 1, exponent: exponent.into() };
        Some(match suffix {
            "Ki" => binary(1),
            "Mi" => binary(2),
            "Gi" => binary(3),
            "Ti" => binary(4),
            "Pi" => binary(5),
            "Ei" => binary(6),
            "n" => decimal(-9),
            "u" => decimal(-6),
            "m" => decimal(-3),
            "" => decimal(0),
            "k" => decimal(3),
            "M" => decimal(6),
            "G" => decimal(9),
            "T" => decimal(12),
            "P" => decimal(15),
            "E" => decimal(18),
            _ => decimal(suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
        })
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
    fn different_spellings_of_one_amount_are_equal(#[case] one: &str, #[case] other: &str) {
        assert_eq!(Quantity::parse(one).unwrap(), Quantity::parse(other).unwrap());
    }

    #[rstest]
    fn invalid_quantities_are_rejected(
        #[values("", "Gi", "1GB", "1K", "1 Gi", "1.2.3", "1e999999999", "1-")] text: &str,
    ) {
        assert_eq!(Quantity::parse(text), None);
    }

    #[test]
    fn decimal_and_binary_suffixes_differ() {
        assert!(Quantity::parse("1G") < Quantity::parse("1Gi"));
    }
}
