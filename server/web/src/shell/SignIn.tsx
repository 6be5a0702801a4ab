import { useState } from "react";
import { identify, type Credentials } from "../api/client";
import { useAction } from "../api/hooks";
import { Labelled, Text } from "../controls/inputs";
import { Failure } from "../controls/states";

export function SignIn({ error, onSignIn }: { error?: Error; onSignIn: (credentials: Credentials) => void }) {
  const [token, setToken] = useState("");
  const work = useAction();
  const shown = work.error ?? error;
  return (
    <main className="sign-in">
      <form
        onSubmit={(event) => {
          event.preventDefault();
          work.start(async () => onSignIn(await identify(token.trim())));
        }}
      >
        <h1 className="brand">
          <img src="icon.svg" alt="" /> Tarn Designer
        </h1>
        <p>
          Open the link that <code>tarn serve</code> printed, or paste a token.
        </p>
        <Labelled label="Token">
          {(id) => <Text id={id} type="password" required autoFocus value={token} onChange={setToken} />}
        </Labelled>
        {shown && <Failure error={shown} />}
        <button className="primary" disabled={work.pending}>
          Sign in
        </button>
        <p className="hint">
          To make a token: <code>tarn -c &apos;CREATE TOKEN FOR admin&apos;</code>
        </p>
      </form>
    </main>
  );
}
