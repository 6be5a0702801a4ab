import { Component, useEffect, useMemo, useState, type ReactNode } from "react";
import { asError, Client } from "../api/client";
import { Busy, Failure } from "../controls/states";
import { remember, type SignInState } from "./credentials";
import { Shell } from "./Shell";
import { SignIn } from "./SignIn";

/** Shows a fault of the page itself, which would otherwise leave it blank. */
class ErrorBoundary extends Component<{ children: ReactNode }, { error?: Error }> {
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

export function App({ initialSignIn }: { initialSignIn: Promise<SignInState> }) {
  const [signInState, setSignInState] = useState<SignInState>();
  useEffect(() => void initialSignIn.then(setSignInState), [initialSignIn]);
  const credentials = signInState?.credentials;
  const client = useMemo(
    () => credentials && new Client(credentials.token, (error) => setSignInState({ credentials: remember(), error })),
    [credentials],
  );
  if (!signInState) return <Busy label="Signing in…" />;
  if (!credentials || !client) {
    return <SignIn error={signInState.error} onSignIn={(given) => setSignInState({ credentials: remember(given) })} />;
  }
  const signOut = () => {
    sessionStorage.clear();
    setSignInState({});
  };
  return (
    <ErrorBoundary>
      <Shell client={client} user={credentials.user} onSignOut={signOut} />
    </ErrorBoundary>
  );
}
