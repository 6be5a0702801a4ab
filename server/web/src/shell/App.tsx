import { Component, useEffect, useMemo, useState, type ReactNode } from "react";
import { asError, Client } from "../api/client";
import { Busy, Failure } from "../controls/states";
import { remember, type Standing } from "./credentials";
import { Shell } from "./Shell";
import { SignIn } from "./SignIn";

/** Shows a fault of the page itself, which would otherwise leave it blank. */
class Guard extends Component<{ children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError = (error: unknown) => ({ error: asError(error) });

  override render() {
    if (!this.state.error) return this.props.children;
    return (
      <Failure error={this.state.error}>
        <button onClick={() => location.reload()}>Reload the page</button>
      </Failure>
    );
  }
}

export function App({ arrival }: { arrival: Promise<Standing> }) {
  const [standing, setStanding] = useState<Standing>();
  useEffect(() => void arrival.then(setStanding), [arrival]);
  const credentials = standing?.credentials;
  const client = useMemo(
    () => credentials && new Client(credentials.token, (error) => setStanding({ credentials: remember(), error })),
    [credentials],
  );
  if (!standing) return <Busy label="Signing in…" />;
  if (!credentials || !client) {
    return <SignIn error={standing.error} onSignIn={(given) => setStanding({ credentials: remember(given) })} />;
  }
  const signOut = () => {
    sessionStorage.clear();
    setStanding({});
  };
  return (
    <Guard>
      <Shell client={client} user={credentials.user} onSignOut={signOut} />
    </Guard>
  );
}
