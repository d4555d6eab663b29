-- For Neovim 0.11 or later. Copy this file to ~/.config/nvim/plugin/.

vim.lsp.config("graphdsl", {
  cmd = { "graphdsl", "lsp" },
  filetypes = { "yaml", "json" }, -- the server leaves alone a file that is not a spec
  root_markers = { ".git" },
  on_attach = function(_, buffer)
    vim.lsp.inlay_hint.enable(true, { bufnr = buffer })
  end,
})
vim.lsp.enable("graphdsl")
