// node oidc_issuer.mjs MODULE URL PEM_FILE: an OpenID Connect provider with a fixed set of people.
import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";

const [module, issuer, pemFile] = process.argv.slice(2);
const { default: Provider } = await import(module);

const PEOPLE = {
  ada: { groups: ["platform"], org: "example" },
  dan: { groups: ["developers"], org: "example" },
  eve: { groups: ["system:masters", "guests"], org: "example" },
  zed: { groups: ["platform"], org: "other" },
};
const client = (id) => ({
  client_id: id,
  application_type: "native",
  token_endpoint_auth_method: "none",
  redirect_uris: ["http://localhost:8000"],
  id_token_signed_response_alg: "ES256",
});
const key = generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({ format: "jwk" });

const provider = new Provider(issuer, {
  clients: [client("kubernetes"), client("wiki")],
  jwks: { keys: [key] },
  claims: { openid: ["sub", "org"], email: ["email", "email_verified"], groups: ["groups"] },
  conformIdTokenClaims: false,
  features: { devInteractions: { enabled: false } },
  findAccount: (_, name) => ({
    accountId: name,
    claims: () => ({ sub: name, email: `${name}@example.com`, email_verified: true, ...PEOPLE[name] }),
  }),
});

// In place of a login form, the browser names its person in a header.
async function signIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = request.headers["x-person"];
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const pem = readFileSync(pemFile);
const serve = provider.callback();
const { hostname, port } = new URL(issuer);
createServer({ key: pem, cert: pem }, (request, response) =>
  (request.url.startsWith("/interaction/") ? signIn : serve)(request, response),
).listen(Number(port), hostname, () => console.log("listening"));
