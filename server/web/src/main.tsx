import "@xyflow/react/dist/style.css";
import "./styles/base.css";
import "./styles/controls.css";
import "./styles/canvas.css";
import "./styles/output.css";
import "./styles/editor.css";
import "./styles/features.css";

import { createRoot } from "react-dom/client";
import { App } from "./shell/App";
import { signInOnLoad } from "./shell/credentials";
import { restoreTheme } from "./shell/theme";

restoreTheme();
const root = document.getElementById("root");
if (root) createRoot(root).render(<App initialSignIn={signInOnLoad()} />);
