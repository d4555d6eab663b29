-- Prints what Neovim shows for the open spec, before and after the first quick fix.

local function wait_for(read)
  assert(vim.wait(60000, function() return #read() > 0 end, 20), "nothing came")
  return read()[1]
end

local found = wait_for(function() return vim.diagnostic.get(0) end)
vim.api.nvim_win_set_cursor(0, { found.lnum + 1, found.col })
vim.lsp.buf.code_action({ apply = true })
local hint = wait_for(function()
  return vim.tbl_filter(
    function(item) return item.inlay_hint.position.line == found.lnum end,
    vim.lsp.inlay_hint.get({ bufnr = 0 })
  )
end)
local left = #vim.diagnostic.get(0)
vim.cmd.write()
io.stdout:write(vim.json.encode({ error = found.message, shape = hint.inlay_hint.label, left = left }))
vim.cmd.quit()
