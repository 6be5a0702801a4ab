import { defineConfig } from "vite";

export default defineConfig({
  base: "./",
  build: {
    // The server embeds one flat folder.
    assetsDir: "",
    license: { fileName: "licenses.txt" },
    // Directives such as "use client" mean nothing without server components.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
    chunkSizeWarningLimit: 1500,
  },
  server: { proxy: { "^/(sql|sessions|flows|sign-in)(/|$)": "http://127.0.0.1:8642" } },
});
