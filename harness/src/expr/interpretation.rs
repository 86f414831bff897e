//! Lists the interpretations of an expression. If an alternative interpretation gives the opposite result, the author
//! may have meant that one, so the check is reported as doubtful.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpretation {
    /// An omitted field leaves the expression without a value.
    Strict,
    /// An omitted field is empty if the schema says so. Each variant below differs from this one in one respect.
    BySchema,
    /// A loop over a list skips the elements for which its body has no value.
    SkippingElements,
    /// Strings match even if they differ by case, a typo or base64 encoding.
    LooseText,
    /// A string that contains a number is compared as that number.
    TextAsNumber,
    /// A map key, a boolean or a number that is not set is empty too.
    UnsetAsEmpty,
    /// `all` is false for a list in `status` that is still empty.
    NoEmptyAll,
}

/// An interpretation that the author may have meant instead of [`Interpretation::BySchema`].
#[derive(Clone, Copy, Debug)]
pub struct AlternativeInterpretation {
    pub interpretation: Interpretation,
    /// The end of the sentence "the expression would be true ...", with advice on how to fix the expression.
    pub condition: &'static str,
    /// False if the two interpretations differ only for a field that is not set.
    pub is_typo: bool,
}

pub const ALTERNATIVES: [AlternativeInterpretation; 4] = [
    AlternativeInterpretation {
        interpretation: Interpretation::LooseText,
        condition: "if case, a typo or base64 made no difference",
        is_typo: true,
    },
    AlternativeInterpretation {
        interpretation: Interpretation::TextAsNumber,
        condition: "if text were compared as a number; convert it with int() or quantity(), or remove the quotes",
        is_typo: true,
    },
    AlternativeInterpretation {
        interpretation: Interpretation::UnsetAsEmpty,
        condition: "if what is not set were empty; handle the unset field explicitly with has() or .?",
        is_typo: false,
    },
    AlternativeInterpretation {
        interpretation: Interpretation::NoEmptyAll,
        condition: "if `all` needed an element; handle the empty list explicitly with size() or !exists()",
        is_typo: false,
    },
];
