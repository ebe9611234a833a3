# frozen_string_literal: true

module Cotenant
  # Says where the statement that cotenant is holding comes from. Its sender is waiting, so its stack stands still.
  module Sites
    DRIVER = %r{/(pg|active_record|sequel)[/.]}.freeze

    def self.answer_questions(socket)
      socket.each_line { |id| Cotenant.send_message(site: { id: id.to_i, site: describe }) }
    end

    def self.describe
      stacks = Thread.list.map { |thread| within_test(thread.backtrace_locations || []) }
      senders = stacks.select { |stack| sends?(stack) }
      return {} unless senders.size == 1

      own = senders.first.select { |frame| Cotenant.project?(frame) }
      places = own.map { |frame| "#{Cotenant.relative(frame.path)}:#{frame.lineno}" }
      { place: places.first, is_tests_own: places.uniq.size == 1 && running_in?(own.first), call: places.last }
    end

    def self.within_test(stack)
      stack.take_while { |frame| !frame.path.to_s.end_with?("cotenant_hook.rb") }
    end

    def self.sends?(stack)
      inner = stack.take_while { |frame| !Cotenant.project?(frame) }
      inner.size < stack.size && (stack.first.label.include?("exec") || inner.any? { |it| DRIVER.match?(it.path) })
    end

    def self.running_in?(frame)
      tests = Thread.list.filter_map { |thread| thread.thread_variable_get(:cotenant_test) }
      tests.any? { |test| test.start_with?("#{Cotenant.relative(frame.path)}::") }
    end
  end
end
