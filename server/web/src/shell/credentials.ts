/** The token is kept for this tab only, and never in a cookie or the address. */

import { asError, redeem, type Credentials } from "../api/client";

const KEY = "tarn.credentials";

export interface SignInState {
  credentials?: Credentials;
  /** Why signing in failed. */
  error?: Error;
}

/** Keeps the credentials for this tab. Without an argument, forgets them. */
export function remember(credentials?: Credentials): Credentials | undefined {
  if (credentials) sessionStorage.setItem(KEY, JSON.stringify(credentials));
  else sessionStorage.removeItem(KEY);
  return credentials;
}

const linkCode = () => new URLSearchParams(location.hash.slice(1)).get("code");

/** Signs in by the link that opened the page, or else with the credentials kept from before a reload. */
export async function signInOnLoad(): Promise<SignInState> {
  // A link that is pasted into an open tab changes only the fragment.
  addEventListener("hashchange", () => {
    if (linkCode()) location.reload();
  });
  const code = linkCode();
  const credentials = (JSON.parse(sessionStorage.getItem(KEY) ?? "null") as Credentials | null) ?? undefined;
  if (!code) return { credentials };
  // Keep the code out of the address bar and the browser's history.
  history.replaceState(null, "", location.pathname);
  try {
    return { credentials: remember(await redeem(code)) };
  } catch (error) {
    return { credentials, error: asError(error) };
  }
}
