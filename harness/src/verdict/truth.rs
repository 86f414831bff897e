//! Defines the three-valued result of a check. Unknown never counts as true or as false.

#[derive(Clone, Debug, PartialEq)]
pub enum Truth {
    True,
    False,
    Unknown(UnknownReason),
}

#[derive(Clone, Debug, PartialEq)]
pub enum UnknownReason {
    /// There is nothing to observe yet, for example because the kind is not served.
    NotYet(String),
    /// Events may have been missed.
    Gap(String),
}

impl UnknownReason {
    pub fn cause(&self) -> &str {
        let (Self::NotYet(cause) | Self::Gap(cause)) = self;
        cause
    }
}

impl From<bool> for Truth {
    fn from(known: bool) -> Self {
        if known { Self::True } else { Self::False }
    }
}

impl std::ops::Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::True => Self::False,
            Self::False => Self::True,
            unknown @ Self::Unknown(_) => unknown,
        }
    }
}

impl Truth {
    pub fn any(truths: impl Iterator<Item = Self>) -> Self {
        Self::combine(truths, Self::True, Self::False)
    }

    pub fn all(truths: impl Iterator<Item = Self>) -> Self {
        Self::combine(truths, Self::False, Self::True)
    }

    fn combine(truths: impl Iterator<Item = Self>, decisive: Self, otherwise: Self) -> Self {
        let mut result = otherwise;
        for truth in truths {
            if truth == decisive {
                return decisive;
            }
            // A gap is more serious than `NotYet`, so it is the reason that is kept.
            if matches!(truth, Self::Unknown(_)) && !matches!(result, Self::Unknown(UnknownReason::Gap(_))) {
                result = truth;
            }
        }
        result
    }

    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Unknown(_))
    }

    pub fn word(&self) -> &'static str {
        match self {
            Self::True => "true",
            Self::False => "false",
            Self::Unknown(_) => "unknown",
        }
    }
}
