//! Defines Kubernetes' functions for IP addresses and CIDR ranges.

use std::net::{IpAddr, Ipv4Addr};

use cel::common::types::Type;
use cel::common::value::{CowVal, Val};
use cel::objects::Opaque;
use cel::{DeclarationError, Env, ExecutionError, Value};
use ipnet::IpNet;

use super::CelResult;
use super::call::{CallError, CallResult, Library, downcast, exactly, only, only_text, opaque};

const IP_TYPE: &str = "an IP address";
const CIDR_TYPE: &str = "a CIDR range";

pub const FUNCTIONS: Library = &[
    ("ip", |args| match args {
        [Value::String(text)] => Ip::parse(text).map(opaque),
        _ => Ok(opaque(Ip(only::<Cidr>(args)?.0.addr()))),
    }),
    ("isIP", |args| Ok(Ip::parse(only_text(args)?).is_ok().into())),
    ("ip.isCanonical", |args| {
        let text = only_text(args)?;
        Ok((Ip::parse(text)?.0.to_string() == text).into())
    }),
    ("family", |args| Ok(Value::Int(if only::<Ip>(args)?.0.is_ipv4() { 4 } else { 6 }))),
    ("isUnspecified", |args| Ok(only::<Ip>(args)?.0.is_unspecified().into())),
    ("isLoopback", |args| Ok(only::<Ip>(args)?.0.is_loopback().into())),
    ("isLinkLocalMulticast", |args| Ok(only::<Ip>(args)?.is_link_local_multicast().into())),
    ("isLinkLocalUnicast", |args| Ok(only::<Ip>(args)?.is_link_local_unicast().into())),
    ("isGlobalUnicast", |args| Ok(only::<Ip>(args)?.is_global_unicast().into())),
    ("cidr", |args| Cidr::parse(only_text(args)?).map(opaque)),
    ("isCIDR", |args| Ok(Cidr::parse(only_text(args)?).is_ok().into())),
    ("containsIP", |args| {
        let [range, address] = exactly(args)?;
        Ok(downcast::<Cidr>(range)?.0.contains(&parse_if_text(address, Ip::parse)?.0).into())
    }),
    ("containsCIDR", |args| {
        let [range, inner] = exactly(args)?;
        Ok(downcast::<Cidr>(range)?.0.contains(&parse_if_text(inner, Cidr::parse)?.0).into())
    }),
    ("masked", |args| Ok(opaque(Cidr(only::<Cidr>(args)?.0.trunc())))),
    ("prefixLength", |args| Ok(Value::Int(only::<Cidr>(args)?.0.prefix_len().into()))),
];

/// `string` is a standard function, so its versions for these types must be overloads.
pub fn add_overloads(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload("string", "ip.string", vec![Type::new_opaque_type(IP_TYPE)], |args| to_text(&args))?;
    env.add_overload("string", "cidr.string", vec![Type::new_opaque_type(CIDR_TYPE)], |args| to_text(&args))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Ip(IpAddr);

/// An address with a prefix length. The address may have bits set after the prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Cidr(IpNet);

impl Opaque for Ip {
    fn runtime_type_name(&self) -> &str {
        IP_TYPE
    }
}

impl Opaque for Cidr {
    fn runtime_type_name(&self) -> &str {
        CIDR_TYPE
    }
}

impl Ip {
    fn parse(text: &str) -> CallResult<Self> {
        match text.parse() {
            Ok(IpAddr::V6(address)) if address.to_ipv4_mapped().is_some() => {
                Err(CallError::Invalid(format!("`{text}` is an IPv4-mapped address, which Kubernetes does not allow")))
            }
            Ok(address) => Ok(Self(address)),
            Err(_) => Err(CallError::Invalid(format!("`{text}` is not an IP address"))),
        }
    }

    fn is_link_local_multicast(self) -> bool {
        match self.0 {
            IpAddr::V4(address) => matches!(address.octets(), [224, 0, 0, _]),
            IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
        }
    }

    fn is_link_local_unicast(self) -> bool {
        match self.0 {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }

    /// As in Go, this includes private addresses.
    fn is_global_unicast(self) -> bool {
        let is_special = self.0.is_unspecified() || self.0.is_loopback() || self.0.is_multicast();
        !is_special && !self.is_link_local_unicast() && self.0 != Ipv4Addr::BROADCAST
    }
}

impl Cidr {
    /// `IpNet`'s own parser accepts leading zeros, which Kubernetes rejects.
    fn parse(text: &str) -> CallResult<Self> {
        let invalid = || CallError::Invalid(format!("`{text}` is not a CIDR range, such as 10.0.0.0/8"));
        let (address, digits) = text.split_once('/').ok_or_else(invalid)?;
        let length = digits.parse::<u8>().ok().filter(|length| length.to_string() == digits).ok_or_else(invalid)?;
        IpNet::new(Ip::parse(address)?.0, length).map(Self).map_err(|_| invalid())
    }
}

fn parse_if_text<T: Opaque + Copy>(value: &Value, parse: fn(&str) -> CallResult<T>) -> CallResult<T> {
    match value {
        Value::String(text) => parse(text),
        _ => downcast(value).copied(),
    }
}

fn to_text<'b, 'v>(args: &[CowVal<'b, 'v>]) -> CelResult<CowVal<'b, 'v>> {
    let value = Value::try_from(args[0].as_ref())?;
    let text = match (downcast(&value), downcast(&value)) {
        (Ok(Ip(address)), _) => address.to_string(),
        (_, Ok(Cidr(range))) => range.to_string(),
        _ => return Err(ExecutionError::unsupported_target_type(value)),
    };
    let result: Box<dyn Val> = Value::from(text).try_into()?;
    Ok(CowVal::Owned(result))
}
