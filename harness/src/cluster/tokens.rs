//! Shortens the lifetime of a ServiceAccount token. The API server issues no token for less than 10 minutes, but accepts
//! any token that is signed with the cluster's key.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::Value;

use super::{Cluster, config};
use crate::error::{Context, Error, Result};

const CANNOT: &str = "cannot sign a short-lived token";

impl Cluster {
    /// Returns `token` with the same claims, except that it expires `lifetime` after it was issued.
    pub async fn shorten_token(&self, token: &str, lifetime: Duration) -> Result<String> {
        let key = self.control_plane()?.container.shell(r#"cat "$1""#, &[config::SERVICE_ACCOUNT_KEY]).await?;
        let [header, claims, _signature] = token.split('.').collect::<Vec<_>>()[..] else {
            return Err(Error::environment(format!("{CANNOT}: the API server's token is not a JWT")));
        };
        let mut claims: Value =
            serde_json::from_slice(&BASE64.decode(claims).environment(CANNOT)?).environment(CANNOT)?;
        let issued = claims["iat"].as_u64().ok_or_else(|| Error::environment(format!("{CANNOT}: it has no `iat`")))?;
        claims["exp"] = (issued + lifetime.as_secs()).into();

        let signed = format!("{header}.{}", BASE64.encode(claims.to_string()));
        let (key, random) = (pem::parse(key).environment(CANNOT)?, SystemRandom::new());
        let key =
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.contents(), &random).environment(CANNOT)?;
        let signature = key.sign(&random, signed.as_bytes()).environment(CANNOT)?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }
}
